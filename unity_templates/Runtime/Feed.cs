using System;
using System.Collections.Generic;
using System.Linq;

namespace MLAgentsBridge
{
    /// <summary>One batch to run, with the rules that ML-Agents applies to it on every engine.</summary>
    sealed class Feed
    {
        public const string MemoryIn = "recurrent_in";
        public const string MemoryOut = "recurrent_out";

        readonly Request m_Request;

        public Feed(Request request)
        {
            m_Request = request;
            Agents = request.Inputs.Values.Select(input => input.Agents).DefaultIfEmpty(1).Max();
        }

        public int Agents { get; }
        public IEnumerable<string> Outputs => m_Request.Outputs;

        /// <summary>ML-Agents writes these two as one number, not as one for each agent.</summary>
        public static bool IsScalar(string name) => name == "sequence_length" || name == "batch_size";

        /// <summary>
        /// The values for an input that the engine has sized. ML-Agents would write past the end of one that is too
        /// small, and leave the rest of one that is too large unwritten, so both are reported.
        /// </summary>
        public Batch Input(string name, int length)
        {
            if (!m_Request.Inputs.TryGetValue(name, out var input))
                throw new ArgumentException($"The imported model has an input '{name}' that was not sent.");
            if (input.Values.Length != length)
                throw new ArgumentException(
                    $"The engine takes {length} values for '{name}'; [{string.Join(", ", input.Shape)}] were sent.");
            return input;
        }

        /// <summary>What ML-Agents would read from an output of `length` values: `width` for each agent.</summary>
        public Batch Output(string name, int length, int width, Func<int, int, float> read)
        {
            if (length < Agents * width)
                throw new ArgumentException(
                    $"'{name}' holds {length} values, but ML-Agents reads {width} for each of {Agents} agents.");
            return Batch.Gather(Agents, width, read);
        }
    }
}
