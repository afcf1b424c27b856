using System;
using System.Linq;
using UnityEditor;
using UnityEngine;
using UnityEngine.SceneManagement;

namespace MLAgentsBridge.Editor
{
    /// <summary>The same check and preparation from the Tools menu. Findings go to the Console.</summary>
    static class Menu
    {
        const string k_Check = "Tools/ML-Agents Bridge/Check Agents";
        const string k_Prepare = "Tools/ML-Agents Bridge/Prepare Selected Models";

        // The check makes an agent's sensors anew, which would disturb one that is running.
        [MenuItem(k_Check, true)]
        static bool CanCheck() => !EditorApplication.isPlaying;

        /// <summary>Checks each selected agent, or else each agent in the open scenes, against its own model.</summary>
        [MenuItem(k_Check)]
        static void Check()
        {
            var behaviors = AgentSearch.Under(Selection.gameObjects).ToList();
            if (behaviors.Count == 0)
                behaviors.AddRange(AgentSearch.Under(Enumerable.Range(0, SceneManager.sceneCount)
                    .Select(SceneManager.GetSceneAt)
                    .Where(scene => scene.isLoaded)
                    .SelectMany(scene => scene.GetRootGameObjects())));
            var report = new Report();
            if (behaviors.Count == 0)
                report.Add(Report.WholeJob, "unity-no-agent", "warning", "No agent is selected or in an open scene.");
            foreach (var behavior in behaviors)
                ModelCheck.Run(behavior.Model, behavior, behavior.transform.root.name, Report.WholeJob, report);
            Show(report);
        }

        [MenuItem(k_Prepare, true)]
        static bool CanPrepare() => SelectedModels().Length > 0;

        /// <summary>For `validate --editor --in-engine`.</summary>
        [MenuItem(k_Prepare)]
        static void Prepare()
        {
            var files = SelectedModels();
            var report = new Report();
            using (var import = new ModelImport($"Assets/MLAgentsBridgeImport-{Guid.NewGuid():N}"))
            {
                for (var model = 0; model < files.Length; model++)
                {
                    if (import.Import(files[model], model, report) != null)
                        report.Add(model, "unity-import", "note", $"{files[model]} is ready for --in-engine.");
                }
            }
            Show(report);
        }

        static string[] SelectedModels()
        {
            return Selection.assetGUIDs
                .Select(guid => AssetDatabase.GUIDToAssetPath(guid))
                .Where(path => path.EndsWith(".onnx", StringComparison.OrdinalIgnoreCase))
                .ToArray();
        }

        static void Show(Report report)
        {
            foreach (var finding in report.findings)
            {
                var text = $"ML-Agents Bridge [{finding.code}]: {finding.message}";
                if (finding.severity == "error")
                    Debug.LogError(text);
                else if (finding.severity == "warning")
                    Debug.LogWarning(text);
                else
                    Debug.Log(text);
            }
        }
    }
}
