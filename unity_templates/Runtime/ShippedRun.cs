using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Policies;
using UnityEngine;

namespace MLAgentsBridge
{
    /// <summary>
    /// The player's side of `mlagents-bridge validate --shipped`: the agents run a built-in model through ML-Agents'
    /// own inference, as in the shipped game, and are recorded. It exists only if the player was started with the flag
    /// below. It uses public API only and no gRPC, so that it works under IL2CPP.
    /// </summary>
    [AddComponentMenu("")]
    sealed class ShippedRun : MonoBehaviour
    {
        /// <summary>The folder under Resources in which a build holds each model, named after its SHA-256.</summary>
        public const string ResourceFolder = "MLAgentsBridge";
        const string k_Flag = "--mlagents-bridge-shipped";
        const float k_HeartbeatSeconds = 0.1f;

        readonly List<RecordedAgent> m_Recorded = new List<RecordedAgent>();
        readonly HashSet<ShippedModel> m_Played = new HashSet<ShippedModel>();
        readonly HashSet<string> m_OtherBehaviors = new HashSet<string>();
#if BRIDGE_DETERMINISTIC_SWITCH
        readonly Dictionary<string, bool> m_RunnerIsDeterministic = new Dictionary<string, bool>();
#endif
        ShippedJob m_Job;
        ShippedEvents m_Events;
        string m_Folder;
        int m_AgentCount;
        float m_NextHeartbeat;
        bool m_Failed;

        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.BeforeSceneLoad)]
        static void StartIfAsked()
        {
            var file = Environment.GetCommandLineArgs().SkipWhile(word => word != k_Flag).ElementAtOrDefault(1);
            if (file == null)
                return;
            var holder = new GameObject(nameof(ShippedRun));
            DontDestroyOnLoad(holder);
            holder.AddComponent<ShippedRun>().Open(file);
        }

        void Open(string file)
        {
            m_Folder = Path.GetDirectoryName(file);
            m_Events = new ShippedEvents(m_Folder);
            // ML-Agents does not make its version public.
            m_Events.Write("hello", ShippedJob.Protocol, "", PreparedModels.Runtime);
            Application.quitting += Close;
            Application.logMessageReceived += WatchLog;
            try
            {
                m_Job = JsonUtility.FromJson<ShippedJob>(File.ReadAllText(file));
                if (m_Job.protocol != ShippedJob.Protocol)
                    throw new InvalidDataException($"it is in version {m_Job.protocol} of the protocol");
            }
            catch (Exception error)
            {
                Fail("job", error.Message);
                return;
            }
            UnityEngine.Random.InitState(m_Job.seed);
            // The settings that a trainer gives a player.
            Time.timeScale = m_Job.timeScale;
            Time.captureFramerate = 60;
            Application.targetFrameRate = -1;
            Application.runInBackground = true;
        }

        // The first scene's agents have woken by now, and the Academy has not stepped yet.
        void Start()
        {
            if (m_Failed)
                return;
            Academy.Instance.InferenceSeed = m_Job.seed;
            Academy.Instance.AgentPreStep += BeforeStep;
        }

        void Update()
        {
            if (m_Events == null || (!m_Failed && Time.realtimeSinceStartup < m_NextHeartbeat))
                return;
            m_NextHeartbeat = Time.realtimeSinceStartup + k_HeartbeatSeconds;
            m_Events.Write("step", Academy.IsInitialized ? Academy.Instance.TotalStepCount : 0);
            if (!m_Failed && !HasPlayedEnough() && !File.Exists(Path.Combine(m_Folder, "stop")))
                return;
            EndRecordings();
            m_Events.Write("done");
            Close();
            Application.Quit(0);
        }

        bool HasPlayedEnough()
        {
            return m_Played.Count == m_Job.models.Length
                && m_Recorded.Count > 0
                && m_Recorded.All(recorded => recorded.Episodes >= m_Job.episodes);
        }

        void BeforeStep(int step)
        {
            if (m_Events == null || m_Failed)
                return;
            foreach (var recorded in m_Recorded.Where(each => each.IsRecording))
                recorded.Report();
            m_Recorded.RemoveAll(recorded => !recorded.IsRecording);
            // Every other way to find objects is obsolete in some version of Unity that we serve.
            var newcomers = Resources.FindObjectsOfTypeAll<Agent>()
                .Where(agent => agent.isActiveAndEnabled)
                .Except(m_Recorded.Select(recorded => recorded.Agent))
                .ToList();
            if (newcomers.Count > 0 && m_Job.models[0].behavior == "")
                NameOnlyBehavior(newcomers);
            foreach (var agent in newcomers.TakeWhile(_ => !m_Failed))
                Take(agent);
        }

        void NameOnlyBehavior(IEnumerable<Agent> agents)
        {
            var names = agents.Select(agent => agent.GetComponent<BehaviorParameters>().BehaviorName)
                .Distinct()
                .ToList();
            if (names.Count > 1)
                Fail("several-behaviors", string.Join(",", names));
            m_Job.models[0].behavior = names[0];
        }

        /// <summary>Gives an agent its model and starts recording it, if the job has one for it.</summary>
        void Take(Agent agent)
        {
            var behavior = agent.GetComponent<BehaviorParameters>();
            var model = m_Job.models.FirstOrDefault(each => each.behavior == behavior.FullyQualifiedBehaviorName)
                ?? m_Job.models.FirstOrDefault(each => each.behavior == behavior.BehaviorName);
            if (model == null)
            {
                if (m_OtherBehaviors.Add(behavior.FullyQualifiedBehaviorName))
                    m_Events.Write("other", behavior.FullyQualifiedBehaviorName);
                return;
            }
            var asset = LoadLike(behavior.Model, model.sha256);
            if (asset == null)
            {
                Fail("model-missing", model.sha256);
                return;
            }
            var deterministic = false;
#if BRIDGE_DETERMINISTIC_SWITCH
            behavior.DeterministicInference |= m_Job.deterministic;
            // The agents of one model and device share a runner, which has the setting of the first of them.
            var runner = $"{model.sha256} {behavior.InferenceDevice}";
            if (!m_RunnerIsDeterministic.TryGetValue(runner, out deterministic))
                deterministic = m_RunnerIsDeterministic[runner] = behavior.DeterministicInference;
#endif
            try
            {
                // Agent.SetModel would end an episode that has not begun.
                behavior.Model = asset;
                behavior.BehaviorType = BehaviorType.InferenceOnly;
            }
            catch (Exception error)
            {
                Fail("engine", error.Message);
                return;
            }
            var recorded = agent.gameObject.AddComponent<RecordedAgent>();
            recorded.Begin(agent, m_AgentCount, m_Folder, m_Events);
            m_Recorded.Add(recorded);
            m_Played.Add(model);
            var requester = agent.GetComponent<DecisionRequester>();
            m_Events.Write(
                "agent", m_AgentCount++, behavior.FullyQualifiedBehaviorName, model.sha256, deterministic ? 1 : 0,
                requester == null ? 0 : requester.DecisionPeriod);
        }

        /// <summary>`example` gives the asset's type, which is that of the engine under ML-Agents.</summary>
        static T LoadLike<T>(T example, string digest) where T : UnityEngine.Object
        {
            return Resources.Load<T>($"{ResourceFolder}/{digest}");
        }

        void WatchLog(string message, string stackTrace, LogType type)
        {
            if (type == LogType.Exception && stackTrace.Contains("Unity.MLAgents.Inference"))
                Fail("engine", message);
        }

        /// <summary>Reports the first fault. The run ends in the next Update.</summary>
        void Fail(string kind, string text)
        {
            if (!m_Failed)
                m_Events.Write("error", kind, text);
            m_Failed = true;
        }

        void EndRecordings()
        {
            foreach (var recorded in m_Recorded)
                recorded.End();
        }

        void Close()
        {
            Application.quitting -= Close;
            Application.logMessageReceived -= WatchLog;
            EndRecordings();
            m_Events.Dispose();
            m_Events = null;
        }
    }
}
