// Plays the part of a player or of the Editor around the package's real code.
using System;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Reflection;
using MLAgentsBridge.Samples;
using Unity.MLAgents;
using UnityEngine;

static class Program
{
    const BindingFlags k_Static = BindingFlags.Static | BindingFlags.Public | BindingFlags.NonPublic;

    static void Main(string[] arguments)
    {
        string After(string flag) => arguments.SkipWhile(word => word != flag).ElementAtOrDefault(1);
        Application.dataPath = After("-dataPath");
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
            Play();
    }

    static void Play()
    {
        var methods = typeof(Program).Assembly.GetTypes().SelectMany(type => type.GetMethods(k_Static));
        foreach (var method in methods.Where(each => each.IsDefined(typeof(RuntimeInitializeOnLoadMethodAttribute))))
            method.Invoke(null, null);
        while (true)
            ((PipeCommunicator)Academy.Instance.Communicator).Step();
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
}
