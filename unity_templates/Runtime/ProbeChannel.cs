using System;
using System.Linq;
using System.Reflection;
using Unity.MLAgents;
using Unity.MLAgents.SideChannels;
using UnityEngine;

namespace MLAgentsBridge
{
    /// <summary>
    /// The side channel on which `mlagents-bridge validate --in-engine` asks for a model to be run. It adds nothing to
    /// the scene, and in a player it exists only if the player was started with the flag below.
    /// </summary>
    sealed class ProbeChannel : SideChannel
    {
        const string k_Flag = "--mlagents-bridge-probe";
        const BindingFlags k_Hidden = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic;

        readonly Responder m_Responder = new Responder();

        ProbeChannel()
        {
            ChannelId = new Guid("6f1d3c52-8b0e-4a77-9c41-2e5b7d90a3f6");
        }

        [RuntimeInitializeOnLoadMethod(RuntimeInitializeLoadType.BeforeSceneLoad)]
        static void Listen()
        {
            // Play mode has no arguments of its own, so there the channel waits, and does nothing until it is asked.
            if (!Application.isEditor && !Environment.GetCommandLineArgs().Contains(k_Flag))
                return;
            var channel = new ProbeChannel();
            // With domain reload switched off, the last session's channel may still be registered under this id.
            SideChannelManager.UnregisterSideChannel(channel);
            SideChannelManager.RegisterSideChannel(channel);
            Application.quitting += channel.Close;
        }

        void Close()
        {
            Application.quitting -= Close;
            m_Responder.Dispose();
        }

        /// <summary>
        /// ML-Agents calls this between receiving a message and applying its actions. A request comes with no actions.
        /// Starting the next exchange from here sends the answer while the game stands still; the actions that Python
        /// then sends back are applied by that inner exchange, to the decisions that are still pending.
        /// </summary>
        protected override void OnMessageReceived(IncomingMessage message)
        {
            // Academy.Instance throws while the Academy is still connecting.
            var communicator = Academy.IsInitialized
                ? typeof(Academy).GetField("Communicator", k_Hidden)?.GetValue(Academy.Instance)
                : null;
            var exchange = communicator?.GetType().GetMethod(
                "SendBatchedMessageHelper", k_Hidden, null, Type.EmptyTypes, null);
            if (exchange == null)
            {
                const string problem = "ML-Agents Bridge cannot find how this version of ML-Agents sends messages.";
                Debug.LogError(problem);
                Queue(m_Responder.Refuse(problem));
                return;
            }
            Queue(m_Responder.Reply(message.GetRawBytes()));
            exchange.Invoke(communicator, null);
        }

        void Queue(byte[] reply)
        {
            using (var message = new OutgoingMessage())
            {
                message.SetRawBytes(reply);
                QueueMessageToSend(message);
            }
        }
    }
}
