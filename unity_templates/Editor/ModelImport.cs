using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using UnityEditor;
using Object = UnityEngine.Object;

namespace MLAgentsBridge.Editor
{
    /// <summary>
    /// Imports ONNX files into a folder of the project, and removes that folder when it is disposed. They are under
    /// Resources, so a player that is built meanwhile holds them.
    /// </summary>
    sealed class ModelImport : IDisposable
    {
        /// <summary>The files written for the probe. Barracuda needs none: its player reads ONNX.</summary>
        public readonly HashSet<string> Prepared = new HashSet<string>();

        // Two files with the same bytes are one asset, whose import must log its faults both times.
        const ImportAssetOptions k_Import = ImportAssetOptions.ForceSynchronousImport | ImportAssetOptions.ForceUpdate;

        readonly string m_Folder;

        public ModelImport(string folder)
        {
            if (Directory.Exists(folder))
                throw new IOException($"{folder} exists already, so it cannot serve as a scratch folder.");
            m_Folder = folder;
            AssetDatabase.CreateFolder(Path.GetDirectoryName(folder), Path.GetFileName(folder));
            AssetDatabase.CreateFolder(folder, "Resources");
            AssetDatabase.CreateFolder($"{folder}/Resources", ShippedRun.ResourceFolder);
        }

        /// <summary>
        /// Imports a file and prepares it for the probe. Returns its asset, or null if the import failed. The bytes are
        /// read once, so what is prepared is what was hashed, even if the file is being replaced.
        /// </summary>
        public Object Import(string file, int model, Report report)
        {
            var onnx = File.ReadAllBytes(file);
            var digest = PreparedModels.Digest(onnx);
            var path = $"{m_Folder}/Resources/{ShippedRun.ResourceFolder}/{digest}.onnx";
            File.WriteAllBytes(path, onnx);
            using (var log = new LogCapture())
            {
                AssetDatabase.ImportAsset(path, k_Import);
                var asset = AssetDatabase.LoadMainAssetAtPath(path);
                if (log.Errors.Count > 0 || Engine.Open(asset) == null)
                {
                    var reason = log.Errors.Count > 0 ? string.Join("\n", log.Errors) : "it gave no model.";
                    report.Add(model, "unity-import", "error", $"Unity cannot import {file}: {reason}");
                    return null;
                }
                foreach (var warning in log.Warnings.Concat(Engine.Warnings(asset)).ToList())
                {
                    // Barracuda's only sign that it has guessed the layout, and computes something else.
                    var severity = warning.Contains("not natively") ? "error" : "warning";
                    report.Add(model, "unity-import", severity, $"Importing {file}, Unity warns: {warning}");
                }
                Prepared.UnionWith(Engine.Prepare(asset, digest));
                return asset;
            }
        }

        public void Dispose()
        {
            if (!AssetDatabase.DeleteAsset(m_Folder) && Directory.Exists(m_Folder))
                Directory.Delete(m_Folder, true);
        }
    }
}
