using System;
using System.Collections.Generic;
using UnityEngine;

namespace MLAgentsBridge
{
    /// <summary>Collects the errors and warnings that are logged until it is disposed.</summary>
    sealed class LogCapture : IDisposable
    {
        public readonly List<string> Errors = new List<string>();
        public readonly List<string> Warnings = new List<string>();

        public LogCapture()
        {
            Application.logMessageReceived += Record;
        }

        public void Dispose()
        {
            Application.logMessageReceived -= Record;
        }

        void Record(string message, string stackTrace, LogType type)
        {
            if (type != LogType.Log)
                (type == LogType.Warning ? Warnings : Errors).Add(message);
        }
    }
}
