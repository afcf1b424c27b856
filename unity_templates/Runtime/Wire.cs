// The probe's messages as bytes. bridge/unity/probe/wire.py is the other half, and describes the format.
using System;
using System.Collections.Generic;
using System.IO;
using System.Text;

namespace MLAgentsBridge
{
    enum Kind { Hello, Load, Run }

    enum Status { Ok, Failed, NeedsOnnx, NotPrepared }

    /// <summary>Values in row-major order. Axis 0 counts agents.</summary>
    sealed class Batch
    {
        public readonly int[] Shape;
        public readonly float[] Values;

        public Batch(int[] shape, float[] values)
        {
            Shape = shape;
            Values = values;
        }

        public int Agents => Shape[0];
        public int Width => Values.Length / Agents;

        /// <summary>A batch of [agents, width], read from a function of agent and position.</summary>
        public static Batch Gather(int agents, int width, Func<int, int, float> read)
        {
            var values = new float[agents * width];
            for (var i = 0; i < values.Length; i++)
                values[i] = read(i / width, i % width);
            return new Batch(new[] { agents, width }, values);
        }
    }

    sealed class Request
    {
        public Kind Kind;
        public string Model;
        public byte[] Onnx;
        public readonly Dictionary<string, Batch> Inputs = new Dictionary<string, Batch>();
        public readonly List<string> Outputs = new List<string>();
    }

    sealed class Answer
    {
        public Status Status;
        public string Model = "";
        public string Error = "";
        public readonly Dictionary<string, Batch> Outputs = new Dictionary<string, Batch>();
    }

    static class Wire
    {
        public const int Protocol = 1;
        public const int MaxMessageBytes = 256 << 20;
        const int k_MaxItems = 1024;
        const int k_MaxRank = 8;

        public static Request Decode(byte[] data)
        {
            using (var reader = new BinaryReader(new MemoryStream(data)))
            {
                var protocol = reader.ReadInt32();
                if (protocol != Protocol)
                    throw new InvalidDataException(
                        $"The request is in version {protocol} of the protocol, and this player speaks {Protocol}.");
                var request = new Request
                {
                    Kind = (Kind)ReadCount(reader, (int)Kind.Run),
                    Model = ReadText(reader),
                    Onnx = Take(reader, ReadCount(reader, MaxMessageBytes)),
                };
                for (var left = ReadCount(reader, k_MaxItems); left > 0; left--)
                    request.Inputs[ReadText(reader)] = ReadBatch(reader);
                for (var left = ReadCount(reader, k_MaxItems); left > 0; left--)
                    request.Outputs.Add(ReadText(reader));
                if (reader.BaseStream.Position != data.Length)
                    throw new InvalidDataException("The request goes on past its end.");
                return request;
            }
        }

        public static byte[] Encode(Answer answer, string runtime)
        {
            using (var stream = new MemoryStream())
            using (var writer = new BinaryWriter(stream))
            {
                writer.Write(Protocol);
                writer.Write((int)answer.Status);
                WriteText(writer, runtime);
                WriteText(writer, answer.Model);
                WriteText(writer, answer.Error);
                writer.Write(answer.Outputs.Count);
                foreach (var output in answer.Outputs)
                {
                    WriteText(writer, output.Key);
                    writer.Write(output.Value.Shape.Length);
                    foreach (var size in output.Value.Shape)
                        writer.Write(size);
                    foreach (var value in output.Value.Values)
                        writer.Write(value);
                }
                writer.Flush();
                return stream.ToArray();
            }
        }

        static Batch ReadBatch(BinaryReader reader)
        {
            var shape = new int[ReadCount(reader, k_MaxRank)];
            long length = 1;
            for (var axis = 0; axis < shape.Length; axis++)
            {
                shape[axis] = ReadCount(reader, MaxMessageBytes);
                length = Math.Min(length * shape[axis], MaxMessageBytes);
            }
            if (shape.Length == 0 || shape[0] == 0)
                throw new InvalidDataException("The request holds an input for no agent.");
            var bytes = Take(reader, length * sizeof(float));
            var values = new float[length];
            // Every platform that ML-Agents can connect from is little-endian.
            Buffer.BlockCopy(bytes, 0, values, 0, bytes.Length);
            return new Batch(shape, values);
        }

        static int ReadCount(BinaryReader reader, int limit)
        {
            var value = reader.ReadInt32();
            if (value < 0 || value > limit)
                throw new InvalidDataException($"The request holds {value} where 0 to {limit} is expected.");
            return value;
        }

        static byte[] Take(BinaryReader reader, long size)
        {
            if (size > reader.BaseStream.Length - reader.BaseStream.Position)
                throw new EndOfStreamException("The request is cut short.");
            return reader.ReadBytes((int)size);
        }

        static string ReadText(BinaryReader reader)
        {
            return Encoding.UTF8.GetString(Take(reader, ReadCount(reader, MaxMessageBytes)));
        }

        static void WriteText(BinaryWriter writer, string text)
        {
            var bytes = Encoding.UTF8.GetBytes(text);
            writer.Write(bytes.Length);
            writer.Write(bytes);
        }
    }
}
