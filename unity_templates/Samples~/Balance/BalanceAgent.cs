using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace MLAgentsBridge.Samples
{
    /// <summary>
    /// Plays a <see cref="BalanceTask"/> and draws it. It needs 8 vector observations, 2 continuous actions, and a
    /// Decision Requester that takes no actions between decisions.
    /// </summary>
    public sealed class BalanceAgent : Agent
    {
        readonly BalanceTask m_Task = new BalanceTask();
        Transform m_Platform;
        Transform m_Ball;

        public override void OnEpisodeBegin() => m_Task.Restart(() => Random.Range(-1f, 1f));

        public override void CollectObservations(VectorSensor sensor) => sensor.AddObservation(m_Task.Observe());

        public override void OnActionReceived(ActionBuffers actions)
        {
            var gravity = Academy.Instance.EnvironmentParameters.GetWithDefault("gravity", BalanceTask.DefaultGravity);
            m_Task.Step(actions.ContinuousActions[0], actions.ContinuousActions[1], gravity);
            SetReward(m_Task.Reward);
            if (m_Task.Fell)
                EndEpisode();
            else if (m_Task.TimedOut)
                EpisodeInterrupted();
        }

        /// <summary>With no model and no trainer, the platform holds still.</summary>
        public override void Heuristic(in ActionBuffers actionsOut) => actionsOut.Clear();

        void Start()
        {
            const float width = 2 * (float)BalanceTask.HalfWidth;
            m_Platform = Add(PrimitiveType.Cube, new Vector3(width, 1, width));
            m_Ball = Add(PrimitiveType.Sphere, new Vector3(1, 1, 1));
        }

        void Update()
        {
            var seen = m_Task.Observe();
            m_Platform.localRotation = Quaternion.Euler(
                (float)m_Task.Tilt[1] * Mathf.Rad2Deg, 0, (float)m_Task.Tilt[0] * Mathf.Rad2Deg);
            // Drawn resting on the platform, whatever height it is reported at.
            m_Ball.localPosition = new Vector3(seen[2], seen[3] - BalanceTask.BallHeight + 1, seen[4]);
        }

        Transform Add(PrimitiveType shape, Vector3 size)
        {
            var part = GameObject.CreatePrimitive(shape).transform;
            part.SetParent(transform, false);
            part.localScale = size;
            return part;
        }
    }
}
