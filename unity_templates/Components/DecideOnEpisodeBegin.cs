using Unity.MLAgents;
using UnityEngine;

namespace MLAgentsBridge
{
    /// <summary>
    /// Makes a model's memory start each episode empty, as it did in training. ML-Agents runs the model once more for
    /// an agent that has finished, and keeps the memory that results, unless the agent decides in that same step. This
    /// asks for that decision, so an episode's first one no longer waits for the Decision Period.
    /// </summary>
    [AddComponentMenu("ML Agents/Decide On Episode Begin")]
    [RequireComponent(typeof(Agent))]
    public sealed class DecideOnEpisodeBegin : MonoBehaviour
    {
        Agent m_Agent;
        int m_Episodes;

        void OnEnable()
        {
            m_Agent = GetComponent<Agent>();
            m_Episodes = m_Agent.CompletedEpisodes;
            Academy.Instance.AgentPreStep += DecideIfBegun;
        }

        void OnDisable()
        {
            if (Academy.IsInitialized)
                Academy.Instance.AgentPreStep -= DecideIfBegun;
        }

        void DecideIfBegun(int step)
        {
            if (m_Agent.CompletedEpisodes == m_Episodes)
                return;
            m_Episodes = m_Agent.CompletedEpisodes;
            m_Agent.RequestDecision();
        }
    }
}
