// What `validate --shipped` asks of a player, and the events that it gets back.
// bridge/unity/shipped.py is the other half.
using System;
using System.IO;
using System.Linq;

namespace MLAgentsBridge
{
    [Serializable]
    sealed class ShippedJob
    {
        public const int Protocol = 1;

        public int protocol = 0;
        public int episodes = 0;
        public int seed = 0;
        public float timeScale = 1;
        public bool deterministic = false;
        public ShippedModel[] models = new ShippedModel[0];
    }

    [Serializable]
    sealed class ShippedModel
    {
        /// <summary>`Name?team=N`, `Name` for every team, or empty for the game's only behavior.</summary>
        public string behavior = "";
        public string sha256 = "";
    }

    /// <summary>A file with one event on each line, which Python reads while it is being written.</summary>
    sealed class ShippedEvents : IDisposable
    {
        readonly StreamWriter m_Writer;

        public ShippedEvents(string folder)
        {
            var path = Path.Combine(folder, "events.txt");
            var stream = new FileStream(path, FileMode.Append, FileAccess.Write, FileShare.ReadWrite);
            m_Writer = new StreamWriter(stream) { AutoFlush = true };
        }

        public void Write(params object[] fields)
        {
            var texts = fields.Select(field => string.Join(" ", field.ToString().Split('\t', '\r', '\n')));
            m_Writer.Write(string.Join("\t", texts) + "\n");
        }

        public void Dispose() => m_Writer.Dispose();
    }
}
