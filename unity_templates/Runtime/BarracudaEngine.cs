// The installed engine decides. Only where a project has several does the version of ML-Agents choose among them.
#if BRIDGE_BARRACUDA && (BRIDGE_MLAGENTS_2 || !(BRIDGE_SENTIS || BRIDGE_INFERENCE_ENGINE))
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
using Unity.Barracuda;
using Unity.Barracuda.ONNX;

namespace MLAgentsBridge
{
    /// <summary>The adapter for Barracuda (ML-Agents 2.x). It indexes tensors as ML-Agents' ModelRunner does.</summary>
    sealed class Engine : IDisposable
    {
        public const string Name = "barracuda";
        public const string ModelCheck = "Unity.MLAgents.Inference.BarracudaModelParamLoader";
        public static Assembly Assembly => typeof(Model).Assembly;

        readonly Model m_Model;
        readonly IWorker m_Worker;

        /// <summary>Barracuda reads ONNX in a player too, so Python sends the file. Null if it has not yet.</summary>
        public static Engine Load(Request request, Answer answer)
        {
            if (request.Onnx.Length == 0)
            {
                answer.Status = Status.NeedsOnnx;
                return null;
            }
            if (PreparedModels.Digest(request.Onnx) != request.Model)
                throw new InvalidDataException("The model did not arrive whole.");
            return new Engine(request.Onnx);
        }

        /// <summary>The files that the probe needs for an imported model: none.</summary>
        public static string[] Prepare(UnityEngine.Object asset, string digest) => new string[0];

        Engine(byte[] onnx)
        {
            // The Editor's importer with its default settings, and the same trip through Barracuda's own format.
            using (var stream = new MemoryStream())
            using (var writer = new BinaryWriter(stream))
            {
                ModelWriter.Save(writer, new ONNXModelConverter(optimizeModel: true).Convert(onnx));
                m_Model = ModelLoader.Load(stream.ToArray());
            }
            m_Worker = WorkerFactory.CreateWorker(WorkerFactory.Type.CSharpBurst, m_Model, false);
        }

        /// <summary>The model in an imported asset, or null if the asset is none or has been deleted.</summary>
        public static Model Open(UnityEngine.Object asset) =>
            asset != null && asset is NNModel model ? ModelLoader.Load(model) : null;

        public static IEnumerable<string> Warnings(UnityEngine.Object asset)
        {
            return Open(asset).Warnings.Select(warning => $"{warning.LayerName}: {warning.Message}");
        }

        public void Run(Feed feed, Dictionary<string, Batch> outputs)
        {
            var tensors = new Dictionary<string, Tensor>();
            try
            {
                foreach (var input in m_Model.inputs)
                {
                    var tensor = tensors[input.name] = new Tensor(ShapeOf(input, feed.Agents));
                    Fill(tensor, input.name, feed.Input(input.name, tensor.length));
                }
                m_Worker.Execute(tensors);
                foreach (var name in feed.Outputs)
                {
                    var tensor = m_Worker.PeekOutput(name);
                    outputs[name] = name == Feed.MemoryOut
                        ? feed.Output(name, tensor.length, tensor.width, (agent, i) => tensor[agent, 0, i, 0])
                        : feed.Output(name, tensor.length, tensor.channels, (agent, i) => tensor[agent, i]);
                }
            }
            finally
            {
                foreach (var tensor in tensors.Values)
                    tensor.Dispose();
            }
        }

        static TensorShape ShapeOf(Model.Input input, int agents)
        {
            var shape = input.shape;
            var last = shape.Length - 1;
            if (Feed.IsScalar(input.name))
                return new TensorShape(1, 1);
            return shape.Length == 4 || shape.Length == 8
                ? new TensorShape(agents, shape[last - 2], shape[last - 1], shape[last])
                : new TensorShape(agents, shape[last]);
        }

        static void Fill(Tensor tensor, string name, Batch input)
        {
            for (var i = 0; i < input.Values.Length; i++)
            {
                int agent = i / input.Width, at = i % input.Width;
                if (input.Shape.Length == 4)
                {
                    int height = input.Shape[2], width = input.Shape[3];
                    tensor[agent, at / width % height, at % width, at / (height * width)] = input.Values[i];
                }
                else if (name == Feed.MemoryIn)
                {
                    // Memory runs along the width; a model that declares it on another axis gets only that much.
                    if (at < tensor.width)
                        tensor[agent, 0, at, 0] = input.Values[i];
                }
                else
                {
                    // Buffer sensors too are written flat, although the graph sees their two axes swapped.
                    tensor[agent, at] = input.Values[i];
                }
            }
        }

        public void Dispose() => m_Worker.Dispose();
    }
}
#endif
