using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Reflection;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
using Unity.MLAgents.Sensors;
using Unity.MLAgents.Sensors.Reflection;
using Object = UnityEngine.Object;

namespace MLAgentsBridge.Editor
{
    /// <summary>The check that ML-Agents runs only in the Inspector. It is internal, hence the reflection.</summary>
    static class ModelCheck
    {
        const string k_Code = "unity-model-check";
        const BindingFlags k_Any =
            BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static;

        public static void Run(Object asset, BehaviorParameters behavior, string where, int model, Report report)
        {
            var subject = $"behavior '{behavior.BehaviorName}' in {where}";
            try
            {
                var passed = true;
                foreach (var check in FailedChecks(asset, behavior))
                {
                    if (check == null)
                        continue;
                    // Unity calls nearly every fault a warning, although the agent then throws or stands still.
                    var isInfo = Field(check.GetType(), "CheckType").GetValue(check).ToString() == "Info";
                    var message = Field(check.GetType(), "Message").GetValue(check);
                    report.Add(model, k_Code, isInfo ? "note" : "error", $"For {subject}, Unity says: {message}");
                    passed = false;
                }
                if (passed)
                    report.Add(model, k_Code, "note", $"Unity's model check passes for {subject}.");
            }
            catch (TargetInvocationException error)
            {
                report.Add(model, k_Code, "error", $"For {subject}, Unity's model check throws {error.InnerException}");
            }
        }

        static IEnumerable FailedChecks(Object asset, BehaviorParameters behavior)
        {
            var agent = behavior.GetComponent<Agent>();
            var sensors = new List<ISensor>();
            Field(typeof(Agent), "sensors").SetValue(agent, sensors);
            Method(typeof(Agent), "InitializeSensors").Invoke(agent, null);
            var actuators = behavior.UseChildActuators
                ? behavior.GetComponentsInChildren<ActuatorComponent>()
                : behavior.GetComponents<ActuatorComponent>();
            var brain = behavior.BrainParameters;
            var parts = actuators.Select(actuator => actuator.ActionSpec).Append(brain.ActionSpec);
            if (parts.Count(part => part.NumDiscreteActions > 0) > 1)
            {
                // The check puts the branches of Behavior Parameters first, but the game sorts actuators by name.
                brain = new BrainParameters
                {
                    VectorObservationSize = brain.VectorObservationSize,
                    NumStackedVectorObservations = brain.NumStackedVectorObservations,
                    ActionSpec = ActionsInGame(agent),
                };
                actuators = new ActuatorComponent[0];
            }
            var observables = behavior.ObservableAttributeHandling == ObservableAttributeOptions.Ignore
                ? 0
                : Method(typeof(ObservableAttribute), "GetTotalObservationSize")
                    .Invoke(null, new object[] { agent, false, new List<string>() });
            var arguments = new[]
            {
                Engine.Open(asset), brain, sensors.ToArray(), actuators, observables, behavior.BehaviorType,
#if BRIDGE_DETERMINISTIC_SWITCH
                behavior.DeterministicInference,
#endif
            };
            var loader = typeof(Agent).Assembly.GetType(Engine.ModelCheck, true);
            return (IEnumerable)Method(loader, "CheckModel").Invoke(null, arguments);
        }

        /// <summary>All of an agent's actions, in the order that ML-Agents gives them when the game runs.</summary>
        static ActionSpec ActionsInGame(Agent agent)
        {
            Method(typeof(Agent), "InitializeActuators").Invoke(agent, null);
            var manager = Field(typeof(Agent), "m_ActuatorManager").GetValue(agent);
            return (ActionSpec)Method(manager.GetType(), "GetCombinedActionSpec").Invoke(manager, null);
        }

        static FieldInfo Field(Type type, string name)
        {
            return type.GetField(name, k_Any) ?? throw new MissingFieldException(type.FullName, name);
        }

        static MethodInfo Method(Type type, string name)
        {
            return type.GetMethod(name, k_Any) ?? throw new MissingMethodException(type.FullName, name);
        }
    }
}
