// Stand-ins for Barracuda, Sentis and Inference Engine. None of this is Unity's code, and it runs no ONNX.
// A "model" is JSON. Each of its outputs repeats an input as the graph would see it, which shows how it was laid out.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Text;
using System.Text.Json;
using UnityEngine;

public class ToyModel
{
    /// <summary>The inputs' shapes as ONNX declares them, with -1 for the batch.</summary>
    public Dictionary<string, int[]> shapes;
    /// <summary>The input that each output repeats, as [agents, n]; `recurrent_out` keeps its input's shape.</summary>
    public Dictionary<string, string> repeats;
    public string[] integers = new string[0];
    public int[] branches = new int[0];
    public string warning, logs;

    public static ToyModel Parse(byte[] bytes) => Parse<ToyModel>(bytes);

    public static T Parse<T>(byte[] bytes)
    {
        try
        {
            return JsonUtility.FromJson<T>(Encoding.UTF8.GetString(bytes));
        }
        catch (JsonException)
        {
            throw new InvalidDataException("The stand-in importer cannot read this.");
        }
    }
}

#if STANDIN_BARRACUDA
public class ToyAsset : Unity.Barracuda.NNModel { }

namespace Unity.Barracuda
{
    public class NNModel : UnityEngine.Object { internal byte[] bytes; }

    public class Model : ToyModel
    {
        public struct Input { public string name; public int[] shape; }
        public class ImporterWarning { public string LayerName, Message; }

        public List<ImporterWarning> Warnings => new[] { warning }.Where(text => text != null)
            .Select(text => new ImporterWarning { LayerName = "model", Message = text }).ToList();

        // [N, C] is stored as (N, 1, 1, C), [N, C, W] as (N, 1, W, C), and [N, C, H, W] as (N, H, W, C).
        public IEnumerable<Input> inputs => shapes.Select(each => new Input
        {
            name = each.Key,
            shape = Enumerable.Repeat(1, 9 - each.Value.Length).Concat(each.Value.Skip(2))
                .Append(each.Value[1]).ToArray(),
        });

        public List<string> outputs => repeats.Keys.ToList();
        internal byte[] bytes;
    }

    public static class ModelLoader
    {
        public static Model Load(NNModel asset) => Load(asset.bytes);
        public static Model Load(byte[] bytes)
        {
            var model = ToyModel.Parse<Model>(bytes);
            model.bytes = bytes;
            return model;
        }
    }

    public static class ModelWriter { public static void Save(BinaryWriter writer, Model model) =>
        writer.Write(model.bytes); }

    public struct TensorShape
    {
        internal int n, h, w, c;
        public TensorShape(int n, int c) : this(n, 1, 1, c) { }
        public TensorShape(int n, int h, int w, int c) { this.n = n; this.h = h; this.w = w; this.c = c; }
    }

    public class Tensor : IDisposable
    {
        internal readonly TensorShape shape;
        readonly float[] m_Values;
        public Tensor(TensorShape shape)
        {
            this.shape = shape;
            m_Values = new float[shape.n * shape.h * shape.w * shape.c];
        }
        public int length => m_Values.Length;
        public float[] ToReadOnlyArray() => m_Values;
        public int width => shape.w;
        public int channels => shape.c;
        public ref float this[int n, int i] => ref m_Values[n * (length / shape.n) + i];
        public ref float this[int n, int h, int w, int c] => ref this[n, (h * shape.w + w) * shape.c + c];
        public void Dispose() { }
    }

    public interface IWorker : IDisposable
    {
        void Execute(IDictionary<string, Tensor> inputs);
        Tensor PeekOutput(string name);
    }

    public static class WorkerFactory
    {
        public enum Type { CSharpBurst }
        public static IWorker CreateWorker(Type type, Model model, bool verbose) => new Worker { model = model };
    }

    class Worker : IWorker
    {
        internal Model model;
        IDictionary<string, Tensor> m_Inputs;
        public void Execute(IDictionary<string, Tensor> inputs)
        {
            m_Inputs = inputs;
            if (model.logs != null) Debug.LogError(model.logs);
        }
        public void Dispose() { }

        public Tensor PeekOutput(string name)
        {
            var input = m_Inputs[model.repeats[name]];
            if (name == "recurrent_out")
                return input;
            var from = input.shape;
            var flat = new Tensor(new TensorShape(from.n, from.c * from.h * from.w));
            for (var n = 0; n < from.n; n++)
                for (var i = 0; i < flat.channels; i++)
                    flat[n, i] = input[n, i / from.w % from.h, i % from.w, i / (from.h * from.w)];
            return flat;
        }
    }
}

namespace Unity.Barracuda.ONNX
{
    public class ONNXModelConverter
    {
        public ONNXModelConverter(bool optimizeModel) { }
        public Model Convert(byte[] onnx) => ModelLoader.Load(onnx);
    }
}
#else
#if STANDIN_SENTIS
public class ToyAsset : Unity.Sentis.ModelAsset { }

namespace Unity.Sentis
#else
public class ToyAsset : Unity.InferenceEngine.ModelAsset { }

namespace Unity.InferenceEngine
#endif
{
    public class ModelAsset : UnityEngine.Object { internal byte[] bytes; }
    public enum BackendType { CPU }
    public struct DynamicTensorShape { internal int[] sizes; public int[] ToIntArray() => sizes; }

    public class Model : ToyModel
    {
        public struct Input { public string name; public DynamicTensorShape shape; }
        public struct Output { public string name; }

        public IEnumerable<Output> outputs => repeats.Keys.Select(name => new Output { name = name });

        public IEnumerable<Input> inputs =>
            shapes.Select(each => new Input { name = each.Key, shape = new DynamicTensorShape { sizes = each.Value } });
    }

    public static class ModelLoader
    {
        public static Model Load(ModelAsset asset) => ToyModel.Parse<Model>(asset.bytes);
        public static Model Load(Stream stream) =>
            ToyModel.Parse<Model>(new BinaryReader(stream).ReadBytes((int)stream.Length));
    }

    public static class ModelWriter { public static void Save(string path, ModelAsset asset) =>
        File.WriteAllBytes(path, asset.bytes); }

    public struct TensorShape
    {
        readonly int[] m_Sizes;
        public TensorShape(int[] sizes) { m_Sizes = sizes; }
        public int rank => m_Sizes.Length;
        public int length => m_Sizes.Aggregate(1, (product, size) => product * size);
        public int this[int axis] => m_Sizes[axis];
    }

    public abstract class Tensor : IDisposable { public TensorShape shape; public void Dispose() { } }

    public class Tensor<T> : Tensor
    {
        readonly T[] m_Values;
        public Tensor(TensorShape shape, T[] values) { this.shape = shape; m_Values = values; }
        public T[] DownloadToArray() => m_Values;
    }

    public class Worker : IDisposable
    {
        readonly Model m_Model;
        readonly Dictionary<string, Tensor> m_Inputs = new Dictionary<string, Tensor>();
        public Worker(Model model, BackendType backend) { m_Model = model; }
        public void SetInput(string name, Tensor tensor) => m_Inputs[name] = tensor;
        public void Schedule() { if (m_Model.logs != null) Debug.LogError(m_Model.logs); }
        public void Dispose() { }

        public Tensor PeekOutput(string name)
        {
            var input = (Tensor<float>)m_Inputs[m_Model.repeats[name]];
            if (name == "recurrent_out")
                return input;
            var flat = new TensorShape(new[] { input.shape[0], input.shape.length / input.shape[0] });
            if (m_Model.integers.Contains(name))
                return new Tensor<int>(flat, Array.ConvertAll(input.DownloadToArray(), value => (int)value));
            return new Tensor<float>(flat, input.DownloadToArray());
        }
    }
}
#endif
