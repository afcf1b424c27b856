// Plays the part of a player or of the Editor around the package's real code.
using System;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Reflection;
using MLAgentsBridge;
#if BRIDGE_MLAGENTS
using MLAgentsBridge.Samples;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Policies;
#endif
using UnityEngine;

static class Program
{
    const BindingFlags k_Static = BindingFlags.Static | BindingFlags.Public | BindingFlags.NonPublic;

    static void Main(string[] arguments)
    {
        string After(string flag) => arguments.SkipWhile(word => word != flag).ElementAtOrDefault(1);
        Application.dataPath = After("-dataPath");
        if (After("-policy") is string script)
        {
            RunPolicy(JsonUtility.FromJson<PolicyScript>(File.ReadAllText(script)));
            return;
        }
#if BRIDGE_MLAGENTS
#if UNITY_EDITOR
        Application.isEditor = true;
        Directory.SetCurrentDirectory(After("-projectPath"));
        Application.dataPath = Path.GetFullPath("Assets");
        if (After("-select") is string selected)
            UnityEditor.Selection.assetGUIDs = new[] { selected };
        if (After("-open") is string scene)
            UnityEngine.SceneManagement.SceneManager.open.Add(
                UnityEditor.SceneManagement.EditorSceneManager.OpenScene(scene));
        if (After("-executeMethod") is string name)
        {
            var dot = name.LastIndexOf('.');
            Type.GetType(name.Substring(0, dot), true).GetMethod(name.Substring(dot + 1), k_Static).Invoke(null, null);
            return;
        }
#endif
        if (arguments.Contains("-balance"))
            Balance();
        else
            Play(After("-scene"));
#endif
    }

    public class PolicyCall
    {
        public int[] ended = new int[0], agents = null;
        public float[][][] observations = null;
        public bool[][] allowed = null;
    }

    public class PolicyScript
    {
        public string model = null;
        public bool deterministic = false;
        public PolicyCall[] calls = null;
    }

    /// <summary>Makes each call of PolicyRunner, and prints its actions as a line of JSON.</summary>
    static void RunPolicy(PolicyScript script)
    {
        var asset = new ToyAsset { name = "Toy", bytes = System.Text.Encoding.UTF8.GetBytes(script.model) };
        using (var policy = new PolicyRunner(asset, script.deterministic))
        {
            foreach (var call in script.calls)
            {
                Array.ForEach(call.ended, policy.EndEpisode);
                Console.WriteLine(JsonUtility.ToJson(policy.Act(call.agents, call.observations, call.allowed)));
            }
        }
    }

#if BRIDGE_MLAGENTS
    /// <summary>
    /// An agent from a line of a "scene": its behavior name and number of observations, then any of `team=N`,
    /// `period=N`, `cured`, `branch=N` and, for an actuator component, `NAME=BRANCH`.
    /// </summary>
    internal static GameObject Spawn(string line)
    {
        var words = line.Split(' ');
        var root = new GameObject(line);
        root.AddComponent<Agent>();
        var requester = root.AddComponent<DecisionRequester>();
        requester.DecisionPeriod = 5;
        var behavior = root.AddComponent<BehaviorParameters>();
        behavior.BehaviorName = words[0];
        behavior.BrainParameters.VectorObservationSize = int.Parse(words[1]);
        foreach (var pair in words.Skip(2).Select(word => word.Split('=')))
        {
            if (pair[0] == "cured")
                root.AddComponent<DecideOnEpisodeBegin>();
            else if (pair[0] == "team")
                behavior.TeamId = int.Parse(pair[1]);
            else if (pair[0] == "period")
                requester.DecisionPeriod = int.Parse(pair[1]);
            else if (pair[0] == "branch")
                behavior.BrainParameters.ActionSpec.BranchSizes = new[] { int.Parse(pair[1]) };
            else
            {
                var actuator = root.AddComponent<ActuatorComponent>();
                actuator.name = pair[0];
                actuator.ActionSpec.BranchSizes = new[] { int.Parse(pair[1]) };
            }
        }
        return root;
    }

    /// <summary>Plays a scene by itself, for at most 1,000 frames; or without one, steps as a trainer says.</summary>
    static void Play(string scene)
    {
        var methods = typeof(Program).Assembly.GetTypes().SelectMany(type => type.GetMethods(k_Static));
        foreach (var method in methods.Where(each => each.IsDefined(typeof(RuntimeInitializeOnLoadMethodAttribute))))
            method.Invoke(null, null);
        while (scene == null)
            ((PipeCommunicator)Academy.Instance.Communicator).Step();
        foreach (var line in File.ReadAllLines(scene))
            Spawn(line);
        Component.all.ToList().ForEach(component => component.Send("Start"));
        for (var frame = 0; frame < 1000; frame++, Time.realtimeSinceStartup++)
        {
            Academy.Instance.Step();
            Component.all.ToList().ForEach(component => component.Send("Update"));
        }
        Application.Quit(1);
    }

    /// <summary>Reads six draws for the start, then two actions on each line; prints what follows from each.</summary>
    static void Balance()
    {
        double[] Numbers(string text) =>
            Array.ConvertAll(text.Split(' '), word => double.Parse(word, CultureInfo.InvariantCulture));
        var draws = new System.Collections.Generic.Queue<double>(Numbers(Console.ReadLine()));
        var task = new BalanceTask();
        task.Restart(draws.Dequeue);
        while (Console.ReadLine() is string line)
        {
            task.Step(Numbers(line)[0], Numbers(line)[1], BalanceTask.DefaultGravity);
            var values = task.Observe().Concat(new[] { task.Reward, task.Fell ? 1 : 0, task.TimedOut ? 1 : 0 });
            Console.WriteLine(string.Join(" ", values.Select(value => value.ToString(CultureInfo.InvariantCulture))));
        }
    }
#endif
}
