using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Policies;
using UnityEditor;
using UnityEditor.SceneManagement;
using UnityEngine;

namespace MLAgentsBridge.Editor
{
    /// <summary>Finds the agents of prefabs and scenes, and which of them each model is meant for.</summary>
    static class AgentSearch
    {
        public static IEnumerable<BehaviorParameters> Under(IEnumerable<GameObject> roots)
        {
            return roots
                .SelectMany(root => root.GetComponentsInChildren<BehaviorParameters>(true))
                .Where(behavior => behavior.GetComponent<Agent>() != null);
        }

        public static void CheckModels(Job job, Report report)
        {
            var names = new SortedSet<string>(StringComparer.Ordinal);
            Visit(job.assets, (behavior, where) => names.Add(behavior.BehaviorName));
            using (var import = new ModelImport(job.scratch))
            {
                for (var model = 0; model < job.models.Length; model++)
                {
                    var asset = import.Import(job.models[model], model, report);
                    var name = Choose(job, model, names, report);
                    if (asset == null || name == null)
                        continue;
                    // Opening a scene unloads assets that nothing in it refers to.
                    var path = AssetDatabase.GetAssetPath(asset);
                    Visit(job.assets, (behavior, where) =>
                    {
                        if (behavior.BehaviorName == name)
                            ModelCheck.Run(AssetDatabase.LoadMainAssetAtPath(path), behavior, where, model, report);
                    });
                }
            }
        }

        /// <summary>The behavior that the job names, or the only one, or the one with the file's name.</summary>
        static string Choose(Job job, int model, SortedSet<string> names, Report report)
        {
            var wanted = job.behaviorName != "" ? job.behaviorName
                : names.Count == 1 ? names.Min
                : Path.GetFileNameWithoutExtension(job.models[model]);
            if (names.Contains(wanted))
                return wanted;
            var where = job.assets.Length > 0 ? string.Join(", ", job.assets) : "the scenes of Build Settings";
            var problem = names.Count == 0
                ? $"there is no agent in {where}. Name a prefab or scene that has one with --behavior."
                : $"no behavior in {where} is called '{wanted}'. " +
                  $"Choose one of {string.Join(", ", names)} with --behavior-name.";
            report.Add(model, "unity-no-agent", "error", $"Unity's model check was not run: {problem}");
            return null;
        }

        /// <summary>Opens each prefab or scene in turn. Nothing is saved.</summary>
        static void Visit(IEnumerable<string> paths, Action<BehaviorParameters, string> visit)
        {
            foreach (var path in paths)
            {
                var isPrefab = path.EndsWith(".prefab", StringComparison.OrdinalIgnoreCase);
                var roots = isPrefab
                    ? new[] { PrefabUtility.LoadPrefabContents(path) }
                    : EditorSceneManager.OpenScene(path).GetRootGameObjects();
                try
                {
                    foreach (var behavior in Under(roots))
                        visit(behavior, path);
                }
                finally
                {
                    if (isPrefab)
                        PrefabUtility.UnloadPrefabContents(roots[0]);
                }
            }
        }
    }
}
