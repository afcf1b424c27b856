// With several engines in a project, the newest is used.
using System;
using System.Collections.Generic;
using System.Linq;
#if BRIDGE_INFERENCE_ENGINE
using Unity.InferenceEngine;
#elif BRIDGE_SENTIS
using Unity.Sentis;
#else
using Unity.Barracuda;
#endif

namespace MLAgentsBridge
{
    /// <summary>A model on the project's engine, with each agent's values as a plain array.</summary>
    sealed class PolicyNetwork : IDisposable
    {
        /// <summary>The `size` values of an input for the agent in one row of the batch.</summary>
        public delegate float[] InputRow(string input, int row, int size);

        readonly Model m_Model;
        readonly Dictionary<string, Tensor> m_Inputs = new Dictionary<string, Tensor>();

#if BRIDGE_INFERENCE_ENGINE || BRIDGE_SENTIS
        readonly Worker m_Worker;

        public PolicyNetwork(ModelAsset asset)
        {
            m_Model = ModelLoader.Load(asset);
            m_Worker = new Worker(m_Model, BackendType.CPU);
        }

        public bool Has(string output) => m_Model.outputs.Any(each => each.name == output);

        public void Run(int rows, InputRow values)
        {
            DisposeInputs();
            foreach (var input in m_Model.inputs)
            {
                var sizes = input.shape.ToIntArray().Select(size => size == -1 ? 1 : size).ToArray();
                sizes[0] = rows;
                var shape = new TensorShape(sizes);
                var width = shape.length / rows;
                var flat = new float[shape.length];
                for (var row = 0; row < rows; row++)
                    values(input.name, row, width).CopyTo(flat, row * width);
                m_Inputs[input.name] = new Tensor<float>(shape, flat);
                m_Worker.SetInput(input.name, m_Inputs[input.name]);
            }
            m_Worker.Schedule();
        }

        float[] Download(string output)
        {
            var tensor = m_Worker.PeekOutput(output);
            return tensor is Tensor<int> indices
                ? Array.ConvertAll(indices.DownloadToArray(), index => (float)index)
                : ((Tensor<float>)tensor).DownloadToArray();
        }
#else
        readonly IWorker m_Worker;

        public PolicyNetwork(NNModel asset)
        {
            m_Model = ModelLoader.Load(asset);
            m_Worker = WorkerFactory.CreateWorker(WorkerFactory.Type.CSharpBurst, m_Model, false);
        }

        public bool Has(string output) => m_Model.outputs.Contains(output);

        public void Run(int rows, InputRow values)
        {
            DisposeInputs();
            foreach (var input in m_Model.inputs)
            {
                var last = input.shape.Length - 1;
                int height = input.shape[last - 2], width = input.shape[last - 1], channels = input.shape[last];
                var tensor = m_Inputs[input.name] = new Tensor(new TensorShape(rows, height, width, channels));
                // Barracuda keeps an image's channels last. A buffer sensor is written flat, as ML-Agents writes it.
                // An imported model no longer knows its inputs' ranks, so only the height tells the two apart.
                var planes = height > 1 ? channels : 1;
                var pixels = height * width * channels / planes;
                for (var row = 0; row < rows; row++)
                {
                    var given = values(input.name, row, planes * pixels);
                    for (var i = 0; i < given.Length; i++)
                        tensor[row, i % pixels * planes + i / pixels] = given[i];
                }
            }
            m_Worker.Execute(m_Inputs);
        }

        float[] Download(string output)
        {
            // The array can be longer than the tensor, since Barracuda reuses the storage of a larger batch.
            var tensor = m_Worker.PeekOutput(output);
            return tensor.ToReadOnlyArray().Take(tensor.length).ToArray();
        }
#endif

        /// <summary>An output of the last run, row by row. Without such an output, the rows are empty.</summary>
        public float[][] Read(string output, int rows)
        {
            var flat = Has(output) ? Download(output) : new float[0];
            var result = new float[rows][];
            for (var row = 0; row < rows; row++)
            {
                result[row] = new float[flat.Length / rows];
                Array.Copy(flat, row * result[row].Length, result[row], 0, result[row].Length);
            }
            return result;
        }

        public void Dispose()
        {
            m_Worker.Dispose();
            DisposeInputs();
        }

        void DisposeInputs()
        {
            foreach (var tensor in m_Inputs.Values)
                tensor.Dispose();
            m_Inputs.Clear();
        }
    }
}
