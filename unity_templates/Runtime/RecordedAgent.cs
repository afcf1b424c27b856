using System.IO;
using Unity.MLAgents;
using Unity.MLAgents.Demonstrations;
using UnityEngine;

namespace MLAgentsBridge
{
    /// <summary>Records one agent into a demo, from now until it is disabled, and reports its episodes.</summary>
    [AddComponentMenu("")]
    sealed class RecordedAgent : MonoBehaviour
    {
        int m_Number;
        ShippedEvents m_Events;
        DemonstrationRecorder m_Recorder;
        DemonstrationWriter m_Writer;
        Stream m_Stream;
        int m_EarlierEpisodes;
        // How much had been written when an episode was last seen to have ended; -1 once a step has followed.
        long m_WrittenAtEnd = -1;

        public Agent Agent { get; private set; }
        public int Episodes { get; private set; }
        public bool IsRecording => m_Writer != null;

        public void Begin(Agent agent, int number, string folder, ShippedEvents events)
        {
            Agent = agent;
            m_Number = number;
            m_Events = events;
            m_EarlierEpisodes = agent.CompletedEpisodes;
            m_Stream = File.Create(Path.Combine(folder, $"{number}.demo"));
            m_Writer = new DemonstrationWriter(m_Stream);
            // Ticking Record would start in Update, after the agent's first decision.
            m_Recorder = gameObject.AddComponent<DemonstrationRecorder>();
            m_Recorder.DemonstrationName = "Shipped";
            m_Recorder.AddDemonstrationWriterToAgent(m_Writer);
        }

        /// <summary>Call it before each step of the Academy.</summary>
        public void Report()
        {
            if (Agent == null || !Agent.isActiveAndEnabled)
            {
                End();
                return;
            }
            // Nothing was recorded in the step after the end, so the agent did not decide in it.
            if (m_Stream.Position == m_WrittenAtEnd)
                m_Events.Write("late", m_Number);
            m_WrittenAtEnd = CountEpisodes() ? m_Stream.Position : -1;
        }

        /// <summary>Finishes the demo. ML-Agents drops an agent's writers when it is disabled.</summary>
        public void End()
        {
            if (!IsRecording)
                return;
            CountEpisodes();
            m_Recorder.RemoveDemonstrationWriterFromAgent(m_Writer);
            m_Writer.Close();
            m_Writer = null;
            m_Events.Write("gone", m_Number);
            Destroy(m_Recorder);
            Destroy(this);
        }

        void OnDisable() => End();

        /// <summary>Reports each episode that has ended since the last call, and says whether there was any.</summary>
        bool CountEpisodes()
        {
            var before = Episodes;
            for (; Episodes < Agent.CompletedEpisodes - m_EarlierEpisodes; Episodes++)
                m_Events.Write("episode", m_Number);
            return Episodes > before;
        }
    }
}
