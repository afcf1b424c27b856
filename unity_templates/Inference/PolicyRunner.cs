using System;
using System.Collections.Generic;
using System.Globalization;
using System.Linq;
#if BRIDGE_INFERENCE_ENGINE
using ModelAsset = Unity.InferenceEngine.ModelAsset;
#elif BRIDGE_SENTIS
using ModelAsset = Unity.Sentis.ModelAsset;
#else
using ModelAsset = Unity.Barracuda.NNModel;
#endif

namespace MLAgentsBridge
{
    /// <summary>What a policy chose for one agent. <c>Discrete</c> holds an index for each branch.</summary>
    public struct PolicyActions
    {
        public float[] Continuous;
        public int[] Discrete;
    }

    /// <summary>
    /// Runs a converted model on the CPU without ML-Agents. It draws the noise for sampling, and keeps each agent's
    /// memory. An agent is any number of your choice, such as its instance id.
    /// </summary>
    public sealed class PolicyRunner : IDisposable
    {
        const string k_Observation = "obs_";

        readonly PolicyNetwork m_Network;
        readonly string m_Continuous;
        readonly string m_Discrete;
        readonly Random m_Random;
        readonly Dictionary<int, float[]> m_Memories = new Dictionary<int, float[]>();

        /// <param name="deterministic">Take the most likely action, as Deterministic Inference does.</param>
        /// <param name="seed">Seeds the noise for sampling.</param>
        public PolicyRunner(ModelAsset model, bool deterministic = false, int seed = 0)
        {
            if (model == null)
                throw new ArgumentNullException(nameof(model));
            m_Network = new PolicyNetwork(model);
            m_Random = new Random(seed);
            m_Continuous = (deterministic ? "deterministic_" : "") + "continuous_actions";
            m_Discrete = (deterministic ? "deterministic_" : "") + "discrete_actions";
            if (m_Network.Has(m_Continuous) || m_Network.Has(m_Discrete))
                return;
            Dispose();
            throw new ArgumentException(
                $"{model.name} has no output {m_Continuous} or {m_Discrete}. Convert it with mlagents-bridge.");
        }

        /// <summary>One decision for one agent.</summary>
        /// <param name="observations">
        /// The values of each sensor, in the model's order. An image is channel by channel, each from its top row down.
        /// </param>
        /// <param name="allowed">Which discrete actions may be taken, branch after branch. Null allows all.</param>
        public PolicyActions Act(int agent, float[][] observations, bool[] allowed = null)
        {
            return Act(new[] { agent }, new[] { observations }, new[] { allowed })[0];
        }

        /// <summary>One decision for each of several agents, in one run of the model.</summary>
        public PolicyActions[] Act(int[] agents, float[][][] observations, bool[][] allowed = null)
        {
            if (observations.Length != agents.Length || (allowed != null && allowed.Length != agents.Length))
                throw new ArgumentException($"Give observations, and any masks, for each of {agents.Length} agents.");
            var actions = new PolicyActions[agents.Length];
            if (agents.Length == 0)
                return actions;
            m_Network.Run(agents.Length, (input, row, size) =>
            {
                var values = Input(input, size, agents[row], observations[row], allowed?[row]);
                if (values.Length != size)
                    throw new ArgumentException($"The model takes {size} values for {input}, not {values.Length}.");
                return values;
            });
            var continuous = m_Network.Read(m_Continuous, agents.Length);
            var discrete = m_Network.Read(m_Discrete, agents.Length);
            var memories = m_Network.Read("recurrent_out", agents.Length);
            for (var row = 0; row < agents.Length; row++)
            {
                actions[row].Continuous = continuous[row];
                actions[row].Discrete = Array.ConvertAll(discrete[row], index => (int)index);
                if (memories[row].Length > 0)
                    m_Memories[agents[row]] = memories[row];
            }
            return actions;
        }

        /// <summary>Forgets an agent's memory. Call it when its episode ends, or it leaves the game.</summary>
        public void EndEpisode(int agent) => m_Memories.Remove(agent);

        public void Dispose() => m_Network.Dispose();

        /// <summary>One agent's values for an input of the model.</summary>
        float[] Input(string name, int size, int agent, float[][] observations, bool[] allowed)
        {
            if (name == "recurrent_in")
                return m_Memories.TryGetValue(agent, out var memory) ? memory : new float[size];
            if (name == "epsilon")
                return Enumerable.Range(0, size).Select(_ => StandardNormal()).ToArray();
            if (name == "action_masks" && allowed == null)
                return Enumerable.Repeat(1f, size).ToArray();
            if (name == "action_masks")
                return Array.ConvertAll(allowed, may => may ? 1f : 0f);
            if (!name.StartsWith(k_Observation, StringComparison.Ordinal))
                throw new ArgumentException($"The model has an input {name}. Convert it with mlagents-bridge.");
            var sensor = int.Parse(name.Substring(k_Observation.Length), CultureInfo.InvariantCulture);
            if (sensor >= observations.Length)
                throw new ArgumentException($"The model takes {name}, but {observations.Length} sensors were given.");
            return observations[sensor];
        }

        /// <summary>The Box-Muller transform.</summary>
        float StandardNormal()
        {
            var radius = Math.Sqrt(-2 * Math.Log(1 - m_Random.NextDouble()));
            return (float)(radius * Math.Cos(2 * Math.PI * m_Random.NextDouble()));
        }
    }
}
