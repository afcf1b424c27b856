using System;
using System.IO;
using UnityEditor;
using UnityEditor.Build;
using UnityEditor.Build.Reporting;

namespace MLAgentsBridge.Editor
{
    /// <summary>Builds a player for validation, and keeps the folder beside it true to the latest build.</summary>
    sealed class PlayerBuild : IPostprocessBuildWithReport
    {
        public int callbackOrder => 0;

        public static void Run(Job job, Report report)
        {
            var target = (BuildTarget)Enum.Parse(typeof(BuildTarget), job.target);
            if (job.assets.Length == 0)
                Fail(report, "Build Settings lists no scene. Add one there, or name it with --scene.");
            if (!BuildPipeline.IsBuildTargetSupported(BuildTargetGroup.Standalone, target))
                Fail(report, $"This Editor cannot build for {target}. Add that build support module in Unity Hub.");
            using (var import = new ModelImport(job.scratch))
            {
                for (var model = 0; model < job.models.Length; model++)
                    import.Import(job.models[model], model, report);
                if (report.Failed || !Build(job, target, report))
                    return;
                var folder = PreparedModels.Beside(job.output);
                Directory.CreateDirectory(folder);
                File.WriteAllText(Path.Combine(folder, PreparedModels.RuntimeFile), PreparedModels.Runtime);
                foreach (var file in import.Prepared)
                    File.Copy(file, Path.Combine(folder, Path.GetFileName(file)), true);
            }
        }

        /// <summary>
        /// After any build, from the Build Settings window too: models imported for an earlier player, perhaps by
        /// another version of the engine, must not answer for this one.
        /// </summary>
        public void OnPostprocessBuild(BuildReport build)
        {
            var folder = PreparedModels.Beside(build.summary.outputPath);
            if (!Directory.Exists(folder))
                return;
            File.Delete(Path.Combine(folder, PreparedModels.RuntimeFile));
            foreach (var file in Directory.GetFiles(folder, "*" + PreparedModels.Extension))
                File.Delete(file);
        }

        static bool Build(Job job, BuildTarget target, Report report)
        {
            using (var log = new LogCapture())
            {
                var result = BuildPipeline.BuildPlayer(new BuildPlayerOptions
                {
                    scenes = job.assets,
                    locationPathName = job.output,
                    targetGroup = BuildTargetGroup.Standalone,
                    target = target,
                    options = job.development ? BuildOptions.Development : BuildOptions.None,
                }).summary.result;
                if (result != BuildResult.Succeeded)
                    Fail(report, $"The build ended as {result}. {string.Join("\n", log.Errors)}");
                return result == BuildResult.Succeeded;
            }
        }

        static void Fail(Report report, string message)
        {
            report.Add(Report.WholeJob, "unity-build-failed", "error", message);
        }
    }
}
