// Compiled exactly when BarracudaEngine.cs is not.
#if (BRIDGE_SENTIS || BRIDGE_INFERENCE_ENGINE) && !(BRIDGE_BARRACUDA && BRIDGE_MLAGENTS_2)
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
#if BRIDGE_SENTIS && !(BRIDGE_INFERENCE_ENGINE && BRIDGE_MLAGENTS_4)
using Unity.Sentis;
#else
using Unity.InferenceEngine;
#endif

namespace MLAgentsBridge
{
    /// <summary>
    /// The adapter for Sentis 2.1 (ML-Agents 3.0) and for Inference Engine (4.0), which is Sentis under a new name.
    /// It indexes and casts tensors as ML-Agents' ModelRunner does.
    /// </summary>
    sealed class Engine : IDisposable
    {
        public static string Name => typeof(Model).Namespace == "Unity.Sentis" ? "sentis" : "inference-engine";
        public const string ModelCheck = "Unity.MLAgents.Inference.SentisModelParamLoader";
        public static Assembly Assembly => typeof(Model).Assembly;

        readonly Model m_Model;
        readonly Worker m_Worker;
        readonly bool m_GivesIndices;

        /// <summary>Opens the file from <see cref="Prepare"/>, if any: only the Editor imports ONNX.</summary>
        public static Engine Load(Request request, Answer answer)
        {
            var path = PreparedModels.PathOf(PreparedModels.Folder, request.Model);
            if (File.Exists(path))
                return new Engine(path);
            answer.Status = Status.NotPrepared;
            answer.Error = $"The probe looked for {path}.";
            return null;
        }

        /// <summary>Writes the file that the probe needs for an imported model, and returns its path.</summary>
        public static string[] Prepare(UnityEngine.Object asset, string digest)
        {
            Directory.CreateDirectory(PreparedModels.Folder);
            var path = PreparedModels.PathOf(PreparedModels.Folder, digest);
            ModelWriter.Save(path, (ModelAsset)asset);
            return new[] { path };
        }

        Engine(string path)
        {
            // Loading by path asks for write access, which would keep a second player from opening the file.
            using (var stream = File.OpenRead(path))
                m_Model = ModelLoader.Load(stream) ?? throw new InvalidDataException($"{path} is damaged.");
            m_Worker = new Worker(m_Model, BackendType.CPU);
            // Format 2, known by these inputs, gives log-probabilities in place of indices.
            m_GivesIndices = !m_Model.inputs.Any(
                input => input.name == "vector_observation" || input.name == "visual_observation_0");
        }

        /// <summary>The model in an imported asset, or null if the asset is none or has been deleted.</summary>
        public static Model Open(UnityEngine.Object asset) =>
            asset != null && asset is ModelAsset model ? ModelLoader.Load(model) : null;

        /// <summary>This importer logs its warnings and keeps none.</summary>
        public static IEnumerable<string> Warnings(UnityEngine.Object asset) => Enumerable.Empty<string>();

        public void Run(Feed feed, Dictionary<string, Batch> outputs)
        {
            var tensors = new List<Tensor>();
            try
            {
                foreach (var input in m_Model.inputs)
                {
                    var sizes = input.shape.ToIntArray().Select(size => size == -1 ? 1 : size).ToArray();
                    sizes[0] = feed.Agents;
                    var shape = new TensorShape(sizes);
                    var values = feed.Input(input.name, shape.length).Values;
                    // Memory runs along the last of three axes; with fewer axes, ML-Agents writes none of it.
                    if (input.name == Feed.MemoryIn && shape.rank < 3)
                        values = new float[values.Length];
                    tensors.Add(new Tensor<float>(shape, values));
                    m_Worker.SetInput(input.name, tensors.Last());
                }
                m_Worker.Schedule();
                foreach (var name in feed.Outputs)
                    outputs[name] = Read(feed, name, m_Worker.PeekOutput(name));
            }
            finally
            {
                foreach (var tensor in tensors)
                    tensor.Dispose();
            }
        }

        Batch Read(Feed feed, string name, Tensor tensor)
        {
            // ML-Agents makes the same casts, and throws as they do on an output of the other type.
            var values = m_GivesIndices && name.EndsWith("discrete_actions", StringComparison.Ordinal)
                ? Array.ConvertAll(((Tensor<int>)tensor).DownloadToArray(), index => (float)index)
                : ((Tensor<float>)tensor).DownloadToArray();
            var shape = tensor.shape;
            var isMemory = name == Feed.MemoryOut;
            var width = shape.rank >= (isMemory ? 3 : 2) ? shape[shape.rank - 1] : 0;
            var stride = isMemory && width > 0 ? width * shape[shape.rank - 2] : width;
            return feed.Output(name, values.Length, width, (agent, i) => values[agent * stride + i]);
        }

        public void Dispose() => m_Worker.Dispose();
    }
}
#endif
