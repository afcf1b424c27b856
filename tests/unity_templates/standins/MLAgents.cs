// Stand-ins for the parts of ML-Agents that the package uses or reflects on. None of this is Unity's code.
#if BRIDGE_MLAGENTS
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using Unity.MLAgents.SideChannels;
using UnityEngine;

namespace Unity.MLAgents
{
    public class Academy
    {
        internal object Communicator = new PipeCommunicator();
        public static bool IsInitialized => true;
        public static Academy Instance { get; } = new Academy();
        public EnvironmentParameters EnvironmentParameters { get; } = new EnvironmentParameters();
        public int InferenceSeed { set { } }
        public int TotalStepCount { get; private set; }
        public event Action<int> AgentPreStep;

        internal void Step()
        {
            AgentPreStep?.Invoke(TotalStepCount);
            foreach (var agent in Resources.FindObjectsOfTypeAll<Agent>())
                agent.Step(TotalStepCount % agent.GetComponent<DecisionRequester>().DecisionPeriod == 0);
            TotalStepCount++;
        }
    }

    public class DecisionRequester : MonoBehaviour { public int DecisionPeriod; }
    public class EnvironmentParameters { public float GetWithDefault(string key, float fallback) => fallback; }

    /// <summary>
    /// Keeps the order of ML-Agents' exchange, over the standard streams: send, receive, hand out side-channel data,
    /// apply actions, and forget who was waiting. Out go the step, the last action applied and side-channel data; in
    /// come an action (0 for none) and side-channel data.
    /// </summary>
    class PipeCommunicator
    {
        readonly BinaryReader m_In = new BinaryReader(Console.OpenStandardInput());
        readonly BinaryWriter m_Out = new BinaryWriter(Console.OpenStandardOutput());
        int m_Step, m_Applied;
        bool m_Waiting;

        public void Step()
        {
            m_Step++;
            m_Waiting = true;
            SendBatchedMessageHelper();
        }

        void SendBatchedMessageHelper()
        {
            var data = SideChannelManager.Collect();
            foreach (var number in new[] { m_Step, m_Applied, data.Length })
                m_Out.Write(number);
            m_Out.Write(data);
            m_Out.Flush();
            var head = m_In.ReadBytes(8);
            if (head.Length < 8)
                Application.Quit();
            var action = BitConverter.ToInt32(head, 0);
            SideChannelManager.Deliver(m_In.ReadBytes(BitConverter.ToInt32(head, 4)));
            if (m_Waiting && action != 0)
                m_Applied = action;
            m_Waiting = false;
        }
    }

    public class Agent : MonoBehaviour
    {
        internal List<ISensor> sensors = null;
        internal void InitializeSensors() =>
            sensors.Add(
                new VectorSensor { size = GetComponent<BehaviorParameters>().BrainParameters.VectorObservationSize });
        ActuatorManager m_ActuatorManager;
        void InitializeActuators() => m_ActuatorManager = new ActuatorManager { agent = this };

        internal Demonstrations.DemonstrationWriter writer;
        bool m_Requested;
        int m_Decisions;
        public int CompletedEpisodes { get; private set; }
        public void RequestDecision() => m_Requested = true;

        /// <summary>An episode is two decisions. The "demo" gets a letter for each, and then a stop.</summary>
        internal void Step(bool periodic)
        {
            if (!m_Requested && !periodic)
                return;
            m_Requested = false;
            var behavior = GetComponent<BehaviorParameters>();
            writer?.Write(behavior.BehaviorType == BehaviorType.InferenceOnly && behavior.Model != null ? 'm' : 'h');
            if (++m_Decisions % 2 == 1)
                return;
            writer?.Write('.');
            CompletedEpisodes++;
        }

        public virtual void OnEpisodeBegin() { }
        public virtual void CollectObservations(VectorSensor sensor) { }
        public virtual void OnActionReceived(ActionBuffers actions) { }
        public virtual void Heuristic(in ActionBuffers actionsOut) { }
        public void SetReward(float reward) { }
        public void EndEpisode() { }
        public void EpisodeInterrupted() { }
    }
}

namespace Unity.MLAgents.Demonstrations
{
    public class DemonstrationWriter
    {
        readonly Stream m_Stream;
        public DemonstrationWriter(Stream stream) { m_Stream = stream; }
        internal void Write(char letter) => m_Stream.WriteByte((byte)letter);
        public void Close() => m_Stream.Close();
    }

    public class DemonstrationRecorder : MonoBehaviour
    {
        public string DemonstrationName;
        public void AddDemonstrationWriterToAgent(DemonstrationWriter writer) => GetComponent<Agent>().writer = writer;
        public void RemoveDemonstrationWriterFromAgent(DemonstrationWriter writer) =>
            GetComponent<Agent>().writer = null;
    }
}

namespace Unity.MLAgents.SideChannels
{
    public abstract class SideChannel
    {
        internal readonly List<byte[]> queue = new List<byte[]>();
        public Guid ChannelId { get; protected set; }
        internal void Receive(byte[] data) => OnMessageReceived(new IncomingMessage { data = data });
        protected abstract void OnMessageReceived(IncomingMessage message);
        protected void QueueMessageToSend(OutgoingMessage message) => queue.Add(message.data);
    }

    public class IncomingMessage { internal byte[] data; public byte[] GetRawBytes() => data; }

    public class OutgoingMessage : IDisposable
    {
        internal byte[] data;
        public void SetRawBytes(byte[] bytes) => data = bytes;
        public void Dispose() { }
    }

    public static class SideChannelManager
    {
        static readonly Dictionary<Guid, SideChannel> k_Channels = new Dictionary<Guid, SideChannel>();
        public static void RegisterSideChannel(SideChannel channel) => k_Channels.Add(channel.ChannelId, channel);
        public static void UnregisterSideChannel(SideChannel channel) => k_Channels.Remove(channel.ChannelId);

        internal static byte[] Collect()
        {
            var data = new List<byte>();
            foreach (var channel in k_Channels.Values)
            {
                foreach (var message in channel.queue)
                    data.AddRange(channel.ChannelId.ToByteArray()
                        .Concat(BitConverter.GetBytes(message.Length)).Concat(message));
                channel.queue.Clear();
            }
            return data.ToArray();
        }

        internal static void Deliver(byte[] data)
        {
            var reader = new BinaryReader(new MemoryStream(data));
            while (reader.BaseStream.Position < data.Length)
            {
                var id = new Guid(reader.ReadBytes(16));
                var message = reader.ReadBytes(reader.ReadInt32());
                k_Channels.GetValueOrDefault(id)?.Receive(message);
            }
        }
    }
}

namespace Unity.MLAgents.Actuators
{
    public struct ActionSpec
    {
        public int[] BranchSizes;
        public int NumDiscreteActions => BranchSizes?.Length ?? 0;
    }

    public class ActuatorComponent : MonoBehaviour { public ActionSpec ActionSpec; }

    /// <summary>Sorts by name. The actions in Behavior Parameters are called VectorActuator.</summary>
    class ActuatorManager
    {
        internal Agent agent;

        public ActionSpec GetCombinedActionSpec() => new ActionSpec
        {
            BranchSizes = agent.GetComponents<ActuatorComponent>().Select(each => (each.name, each.ActionSpec))
                .Append(("VectorActuator", agent.GetComponent<BehaviorParameters>().BrainParameters.ActionSpec))
                .OrderBy(each => each.Item1).SelectMany(each => each.Item2.BranchSizes).ToArray(),
        };
    }

    public readonly struct ActionBuffers { public float[] ContinuousActions => new float[2]; public void Clear() { } }
}

namespace Unity.MLAgents.Sensors
{
    public interface ISensor { }
    public class VectorSensor : ISensor { internal int size; public void AddObservation(IList<float> values) { } }
}

namespace Unity.MLAgents.Sensors.Reflection
{
    public class ObservableAttribute : Attribute
    {
        internal static int GetTotalObservationSize(object agent, bool excludeInherited, List<string> errors) => 0;
    }
}

namespace Unity.MLAgents.Policies
{
    public enum BehaviorType { Default, InferenceOnly }
    public enum InferenceDevice { Default }
    public enum ObservableAttributeOptions { ExamineAll, Ignore }

    public class BrainParameters
    {
        public int VectorObservationSize, NumStackedVectorObservations;
        public ActionSpec ActionSpec = new ActionSpec { BranchSizes = new int[0] };
    }

    public class BehaviorParameters : MonoBehaviour
    {
        public ToyAsset Model;
        public string BehaviorName;
        public int TeamId;
        public string FullyQualifiedBehaviorName => $"{BehaviorName}?team={TeamId}";
        public InferenceDevice InferenceDevice;
        public bool UseChildActuators;
        public BehaviorType BehaviorType;
        public ObservableAttributeOptions ObservableAttributeHandling;
        public BrainParameters BrainParameters = new BrainParameters();
#if !STANDIN_MLAGENTS_2_0
        public bool DeterministicInference;
#endif
    }
}

namespace Unity.MLAgents.Inference
{
#if STANDIN_BARRACUDA
    class BarracudaModelParamLoader
#else
    class SentisModelParamLoader
#endif
    {
        internal enum CheckTypeEnum { Info, Warning, Error }
        internal class FailedCheck { public CheckTypeEnum CheckType; public string Message; }

        public static IEnumerable<FailedCheck> CheckModel(
            ToyModel model, BrainParameters brain, ISensor[] sensors, ActuatorComponent[] actuators, int observables,
            BehaviorType type
#if !STANDIN_MLAGENTS_2_0
            , bool deterministic
#endif
        )
        {
            if (model == null)
                return new[] { new FailedCheck { CheckType = CheckTypeEnum.Info, Message = "No model." } };
            // Like Unity's check, this puts the branches of Behavior Parameters first.
            var branches = brain.ActionSpec.BranchSizes
                .Concat(actuators.SelectMany(each => each.ActionSpec.BranchSizes));
            if (!branches.SequenceEqual(model.branches))
                return new[] { new FailedCheck { CheckType = CheckTypeEnum.Warning, Message = "Other branches." } };
            int expected = model.shapes["obs_0"][1], found = ((VectorSensor)sensors[0]).size;
            var misfit = new FailedCheck { CheckType = CheckTypeEnum.Warning, Message = $"{expected} is not {found}." };
            return new[] { expected == found ? null : misfit };
        }
    }
}
#endif
