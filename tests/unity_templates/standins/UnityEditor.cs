// Stand-ins for the parts of UnityEditor that the package uses. None of this is Unity's code.
// A "scene" or "prefab" is text with one agent on each line: see Program.Spawn.
#if UNITY_EDITOR && BRIDGE_MLAGENTS
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using UnityEditor.Build;
using UnityEditor.Build.Reporting;
using UnityEngine;
using UnityEngine.SceneManagement;
using Object = UnityEngine.Object;

namespace UnityEditor
{
    public class MenuItem : Attribute { public MenuItem(string path, bool validates = false) { } }

    public static class EditorApplication
    {
        public static bool isPlaying => false;
        public static void Exit(int status) => Environment.Exit(status);
    }

    public static class Selection
    {
        public static GameObject[] gameObjects = new GameObject[0];
        public static string[] assetGUIDs = new string[0];
    }

    public enum ImportAssetOptions { ForceUpdate = 1, ForceSynchronousImport = 8 }

    public static class AssetDatabase
    {
        static readonly Dictionary<string, Object> k_Assets = new Dictionary<string, Object>();
        public static Object LoadMainAssetAtPath(string path) => k_Assets.GetValueOrDefault(path);
        public static string GetAssetPath(Object asset) => asset.name;
        public static string GUIDToAssetPath(string guid) => guid;
        public static void CreateFolder(string parent, string name) => Directory.CreateDirectory($"{parent}/{name}");
        public static bool DeleteAsset(string path) { Directory.Delete(path, true); return true; }

        public static void ImportAsset(string path, ImportAssetOptions options)
        {
            try
            {
                var bytes = File.ReadAllBytes(path);
                var toy = ToyModel.Parse(bytes);
#if !STANDIN_BARRACUDA
                if (toy.warning != null)
                    Debug.LogWarning(toy.warning);
#endif
                k_Assets[path] = new ToyAsset { name = path, bytes = bytes };
            }
            catch (InvalidDataException error)
            {
                Debug.LogError(error.Message);
            }
        }
    }

    public static class PrefabUtility
    {
        public static GameObject LoadPrefabContents(string path) => Read(path)[0];
        public static void UnloadPrefabContents(GameObject root) { }

        internal static GameObject[] Read(string path) => File.ReadAllLines(path).Select(Program.Spawn).ToArray();
    }

    public class EditorBuildSettingsScene { public string path; public bool enabled; }

    public static class EditorBuildSettings
    {
        public static EditorBuildSettingsScene[] scenes => Directory.GetFiles("Assets", "*.unity")
            .Select(path => new EditorBuildSettingsScene { path = path, enabled = !path.Contains("Disabled") })
            .ToArray();
    }

    public enum BuildTarget { StandaloneLinux64, StandaloneOSX, StandaloneWindows64 }
    public enum BuildTargetGroup { Standalone }
    public enum BuildOptions { None, Development }

    public struct BuildPlayerOptions
    {
        public string[] scenes;
        public string locationPathName;
        public BuildTargetGroup targetGroup;
        public BuildTarget target;
        public BuildOptions options;
    }

    public static class BuildPipeline
    {
        public static bool IsBuildTargetSupported(BuildTargetGroup group, BuildTarget target) => true;

        /// <summary>The "player" is a text file that says what was asked for, with the Resources.</summary>
        public static BuildReport BuildPlayer(BuildPlayerOptions build)
        {
            var report = new BuildReport { summary = new BuildSummary { outputPath = build.locationPathName } };
            if (build.scenes.Any(scene => scene.Contains("Broken")))
            {
                Debug.LogError("A shader is broken.");
                return report;
            }
            Directory.CreateDirectory(Path.GetDirectoryName(build.locationPathName));
            File.WriteAllText(
                build.locationPathName, $"{build.target} {build.options} {string.Join(" ", build.scenes)}");
            foreach (var file in Directory.GetFiles("Assets", "*.onnx", SearchOption.AllDirectories))
            {
                var at = file.IndexOf("/Resources/");
                if (at < 0)
                    continue;
                var copy = $"{Path.ChangeExtension(build.locationPathName, null)}_Data{file.Substring(at)}";
                Directory.CreateDirectory(Path.GetDirectoryName(copy));
                File.Copy(file, copy, true);
            }
            foreach (var type in typeof(BuildPipeline).Assembly.GetTypes())
            {
                if (type.IsClass && typeof(IPostprocessBuildWithReport).IsAssignableFrom(type))
                    ((IPostprocessBuildWithReport)Activator.CreateInstance(type)).OnPostprocessBuild(report);
            }
            report.summary.result = BuildResult.Succeeded;
            return report;
        }
    }
}

namespace UnityEditor.Build
{
    public interface IPostprocessBuildWithReport
    {
        int callbackOrder { get; }
        void OnPostprocessBuild(BuildReport report);
    }
}

namespace UnityEditor.Build.Reporting
{
    public enum BuildResult { Failed, Succeeded }
    public struct BuildSummary { public BuildResult result; public string outputPath; }
    public class BuildReport { public BuildSummary summary; }
}

namespace UnityEditor.SceneManagement
{
    public static class EditorSceneManager
    {
        public static Scene OpenScene(string path) => new Scene { roots = PrefabUtility.Read(path) };
    }
}

namespace UnityEditor.PackageManager
{
    public class PackageInfo
    {
        public string version => Environment.GetEnvironmentVariable("STANDIN_ENGINE_VERSION");
        public static PackageInfo FindForAssembly(System.Reflection.Assembly assembly) => new PackageInfo();
    }
}
#endif
