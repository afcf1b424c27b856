// What Python asks of the Editor, and what it gets back, as JsonUtility reads and writes them.
// bridge/unity/batch_mode.py is the other half.
using System;
using System.Collections.Generic;

namespace MLAgentsBridge.Editor
{
    [Serializable]
    sealed class Job
    {
        public string report = "";
        public string scratch = "";
        public string[] models = new string[0];
        public string[] assets = new string[0];
        public string behaviorName = "";
        public string output = "";
        public string target = "";
        public bool development = false;
    }

    [Serializable]
    sealed class Finding
    {
        /// <summary>The position of the model in the job, or <see cref="Report.WholeJob"/>.</summary>
        public int model;
        public string code;
        public string severity;
        public string message;
    }

    [Serializable]
    sealed class Report
    {
        public const int WholeJob = -1;

        public int protocol = Wire.Protocol;
        public string runtime = PreparedModels.Runtime;
        public List<Finding> findings = new List<Finding>();

        public bool Failed => findings.Exists(finding => finding.severity == "error");

        /// <summary>Adds a finding once, however many copies of an agent give rise to it.</summary>
        public void Add(int model, string code, string severity, string message)
        {
            if (!findings.Exists(finding => finding.model == model && finding.message == message))
                findings.Add(new Finding { model = model, code = code, severity = severity, message = message });
        }
    }
}
