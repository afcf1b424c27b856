using System;
using System.Collections.Generic;
using System.IO;

namespace MLAgentsBridge
{
    /// <summary>Joins the parts of a request, carries it out, and turns any failure into an answer.</summary>
    sealed class Responder : IDisposable
    {
        readonly Dictionary<string, Engine> m_Engines = new Dictionary<string, Engine>();
        MemoryStream m_Received = new MemoryStream();
        string m_Runtime;

        string Runtime => m_Runtime ?? (m_Runtime = PreparedModels.Runtime);

        /// <summary>The answer, or an empty acknowledgement if the part's first byte says that more follow.</summary>
        public byte[] Reply(byte[] part)
        {
            if (part.Length > 0)
            {
                m_Received.Write(part, 1, part.Length - 1);
                if (part[0] == 1 && m_Received.Length <= Wire.MaxMessageBytes)
                    return new byte[0];
            }
            var data = m_Received.ToArray();
            m_Received = new MemoryStream();
            using (var log = new LogCapture())
            {
                try
                {
                    var answer = CarryOut(Wire.Decode(data));
                    // The engines log some faults and carry on with wrong values.
                    if (log.Errors.Count == 0)
                        return Wire.Encode(answer, Runtime);
                }
                catch (Exception error)
                {
                    log.Errors.Add(error.ToString());
                }
                return Refuse(string.Join("\n", log.Errors));
            }
        }

        public byte[] Refuse(string error)
        {
            return Wire.Encode(new Answer { Status = Status.Failed, Error = error }, Runtime);
        }

        Answer CarryOut(Request request)
        {
            var answer = new Answer { Model = request.Model };
            if (request.Kind == Kind.Load && !m_Engines.ContainsKey(request.Model))
            {
                var engine = Engine.Load(request, answer);
                if (engine != null)
                    m_Engines[request.Model] = engine;
            }
            if (request.Kind == Kind.Run)
                m_Engines[request.Model].Run(new Feed(request), answer.Outputs);
            return answer;
        }

        public void Dispose()
        {
            foreach (var engine in m_Engines.Values)
                engine.Dispose();
            m_Engines.Clear();
        }
    }
}
