using System;
using System.IO;
using System.Linq;
using UnityEditor;
using UnityEngine;

namespace MLAgentsBridge.Editor
{
    /// <summary>
    /// Entry points for `Unity -batchmode -executeMethod MLAgentsBridge.Editor.BatchMode.Check -bridgeJob FILE`.
    /// Each writes a report where the job says, and exits with 1 if the report holds an error.
    /// </summary>
    public static class BatchMode
    {
        public static void Check() => Run(AgentSearch.CheckModels);

        public static void Build() => Run(PlayerBuild.Run);

        static void Run(Action<Job, Report> work)
        {
            var file = Environment.GetCommandLineArgs().SkipWhile(word => word != "-bridgeJob").ElementAtOrDefault(1)
                ?? throw new ArgumentException("Name the job's file with -bridgeJob FILE.");
            var job = JsonUtility.FromJson<Job>(File.ReadAllText(file));
            if (job.assets.Length == 0)
                job.assets = EditorBuildSettings.scenes.Where(each => each.enabled).Select(each => each.path).ToArray();
            var report = new Report();
            try
            {
                work(job, report);
            }
            catch (Exception error)
            {
                report.Add(Report.WholeJob, "editor-failed", "error", $"The Editor threw {error}");
            }
            File.WriteAllText(job.report, JsonUtility.ToJson(report));
            EditorApplication.Exit(report.Failed ? 1 : 0);
        }
    }
}
