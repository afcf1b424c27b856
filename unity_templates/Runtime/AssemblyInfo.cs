using System.Runtime.CompilerServices;
using UnityEngine.Scripting;

[assembly: InternalsVisibleTo("MLAgentsBridge.Editor")]
// No scene refers to this assembly, so the linker would otherwise leave it out of the player.
[assembly: AlwaysLinkAssembly]
