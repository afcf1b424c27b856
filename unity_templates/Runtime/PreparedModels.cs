using System;
using System.IO;
using System.Linq;
using System.Security.Cryptography;
using UnityEngine;

namespace MLAgentsBridge
{
    /// <summary>
    /// Where the Editor leaves imported models for the probe. Each is named after the SHA-256 of its ONNX file, which
    /// is also how Python asks for it, so a model that has changed since is not found, and no other can stand in.
    /// </summary>
    static class PreparedModels
    {
        public const string RuntimeFile = "runtime.txt";
        public const string Extension = ".sentis";

#if UNITY_EDITOR
        /// <summary>One folder for each version of the engine, since their importers differ.</summary>
        public static string Folder => Path.Combine(
            Path.GetDirectoryName(Application.dataPath), "Library", "MLAgentsBridge", Runtime);

        public static string Runtime
        {
            get
            {
                var package = UnityEditor.PackageManager.PackageInfo.FindForAssembly(Engine.Assembly);
                return package == null ? Engine.Name : $"{Engine.Name}-{package.version}";
            }
        }
#else
        /// <summary>The data folder is Game_Data, or Game.app/Contents on macOS.</summary>
        public static string Folder
        {
            get
            {
                var data = Application.dataPath;
                return data.EndsWith("_Data", StringComparison.Ordinal)
                    ? Beside(data.Substring(0, data.Length - "_Data".Length) + ".exe")
                    : Beside(Path.GetDirectoryName(data));
            }
        }

        /// <summary>A player does not know its packages' versions, so the build writes the engine's down.</summary>
        public static string Runtime
        {
            get
            {
                var file = Path.Combine(Folder, RuntimeFile);
                return File.Exists(file) ? File.ReadAllText(file) : Engine.Name;
            }
        }
#endif

        /// <summary>The folder for a player's program: outside it, so that a signed macOS bundle stays valid.</summary>
        public static string Beside(string program) => Path.ChangeExtension(program, null) + "_Bridge_DoNotShip";

        public static string PathOf(string folder, string digest)
        {
            if (digest.Length != 64 || !digest.All(Uri.IsHexDigit))
                throw new InvalidDataException("A model's name must be a SHA-256.");
            return Path.Combine(folder, digest + Extension);
        }

        public static string Digest(byte[] onnx)
        {
            using (var hash = SHA256.Create())
                return string.Concat(hash.ComputeHash(onnx).Select(part => part.ToString("x2")));
        }
    }
}
