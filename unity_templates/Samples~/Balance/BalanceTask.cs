using System;

namespace MLAgentsBridge.Samples
{
    /// <summary>
    /// One platform and its ball, by the same equations as the simulated player's (bridge/unity/simulated/task.py).
    /// It does not use Unity's physics, so a policy trained on one scores the same on the other.
    /// </summary>
    public sealed class BalanceTask
    {
        public const float DefaultGravity = 9.81f;
        public const double HalfWidth = 2.5;
        public const float BallHeight = 3;
        const int k_MaxDecisions = 200;
        const double k_DecisionSeconds = 0.1;
        const double k_Degree = Math.PI / 180;
        const double k_Turn = 10 * k_Degree;
        const double k_MaxTilt = 30 * k_Degree;
        const double k_Rolling = 5.0 / 7;
        static readonly double[] k_Downhill = { -1, 1 };

        /// <summary>Radians about z, then about x.</summary>
        public readonly double[] Tilt = new double[2];
        // Both are x, then z.
        readonly double[] m_Position = new double[2];
        readonly double[] m_Velocity = new double[2];
        int m_Decisions;

        public bool Fell => !(Math.Abs(m_Position[0]) <= HalfWidth && Math.Abs(m_Position[1]) <= HalfWidth);
        public bool TimedOut => !Fell && m_Decisions >= k_MaxDecisions;
        public float Reward => Fell ? -1f : 0.1f;

        /// <summary>Starts an episode. `draw` gives uniform numbers from -1 to 1.</summary>
        public void Restart(Func<double> draw)
        {
            for (var axis = 0; axis < 2; axis++)
            {
                Tilt[axis] = draw() * 10 * k_Degree;
                m_Position[axis] = draw();
                m_Velocity[axis] = draw() * 0.5;
            }
            m_Decisions = 0;
        }

        public void Step(double aboutZ, double aboutX, double gravity)
        {
            for (var axis = 0; axis < 2; axis++)
            {
                Tilt[axis] = Clamp(Tilt[axis] + Clamp(axis == 0 ? aboutZ : aboutX, 1) * k_Turn, k_MaxTilt);
                m_Velocity[axis] += k_Downhill[axis] * k_Rolling * gravity * Math.Sin(Tilt[axis]) * k_DecisionSeconds;
                m_Position[axis] += m_Velocity[axis] * k_DecisionSeconds;
            }
            m_Decisions++;
        }

        /// <summary>The two tilts as quaternion components, the ball's position, and its velocity.</summary>
        public float[] Observe()
        {
            var observations = new[]
            {
                Math.Sin(Tilt[0] / 2), Math.Sin(Tilt[1] / 2),
                m_Position[0], BallHeight + Rise(m_Position), m_Position[1],
                m_Velocity[0], Rise(m_Velocity), m_Velocity[1],
            };
            return Array.ConvertAll(observations, value => (float)value);
        }

        double Rise(double[] along) => Math.Tan(Tilt[0]) * along[0] - Math.Tan(Tilt[1]) * along[1];

        static double Clamp(double value, double limit) => Math.Max(-limit, Math.Min(limit, value));
    }
}
