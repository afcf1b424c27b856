// Stand-ins for the parts of UnityEngine that the package uses. None of this is Unity's code.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;
using System.Text.Json;

namespace UnityEngine
{
    public class Object
    {
        public string name = "";
        public static T Instantiate<T>(T original) where T : Object => original;
        public static void DontDestroyOnLoad(Object target) { }
        public static void Destroy(Object target) => Component.all.Remove(target as Component);
    }

    public class GameObject : Object
    {
        readonly List<Component> m_Components = new List<Component>();
        public GameObject(string name) { this.name = name; transform = AddComponent<Transform>(); }
        public Transform transform { get; }
        public static GameObject CreatePrimitive(PrimitiveType type) => new GameObject(type.ToString());
        public T[] GetComponentsInChildren<T>(bool includeInactive) => m_Components.OfType<T>().ToArray();

        public T AddComponent<T>() where T : Component, new()
        {
            var component = new T { gameObject = this };
            m_Components.Add(component);
            Component.all.Add(component);
            component.Send("OnEnable");
            return component;
        }
    }

    public class Component : Object
    {
        internal static readonly List<Component> all = new List<Component>();
        internal void Send(string message) =>
            GetType().GetMethod(message, BindingFlags.Instance | BindingFlags.NonPublic)?.Invoke(this, null);
        public GameObject gameObject;
        public Transform transform => gameObject.transform;
        public T GetComponent<T>() => GetComponents<T>().FirstOrDefault();
        public T[] GetComponents<T>() => gameObject.GetComponentsInChildren<T>(false);
        public T[] GetComponentsInChildren<T>() => GetComponents<T>();
    }

    public class Transform : Component
    {
        public Vector3 localPosition, localScale;
        public Quaternion localRotation;
        public Transform root => this;
        public void SetParent(Transform parent, bool worldPositionStays) { }
    }

    public class MonoBehaviour : Component { public bool isActiveAndEnabled => true; }
    public class AddComponentMenu : Attribute { public AddComponentMenu(string path) { } }
    public class RequireComponent : Attribute { public RequireComponent(Type type) { } }

    /// <summary>A build's resources are the files in the folder Resources of its data folder.</summary>
    public static class Resources
    {
        public static T[] FindObjectsOfTypeAll<T>() => Component.all.OfType<T>().ToArray();

        public static T Load<T>(string name) where T : Object
        {
            var path = $"{Application.dataPath}/Resources/{name}.onnx";
            return File.Exists(path) ? new ToyAsset { bytes = File.ReadAllBytes(path) } as T : null;
        }
    }

    public static class Time
    {
        public static float timeScale, realtimeSinceStartup;
        public static int captureFramerate;
    }

    public class Camera : Component { }
    public class Light : Component { public LightType type; }
    public enum LightType { Directional }
    public enum PrimitiveType { Sphere, Cube }
    public struct Vector3 { public Vector3(float x, float y, float z) { } }
    public struct Quaternion { public static Quaternion Euler(float x, float y, float z) => default; }
    public static class Mathf { public const float Rad2Deg = 57.29578f; }

    public static class Random
    {
        public static void InitState(int seed) { }
        public static float Range(float low, float high) => low;
    }

    public enum LogType { Error, Assert, Warning, Log, Exception }

    public static class Application
    {
        public delegate void LogCallback(string message, string stackTrace, LogType type);
        public static event LogCallback logMessageReceived;
        public static event Action quitting;
        public static string dataPath;
        public static bool isEditor, runInBackground;
        public static int targetFrameRate;

        public static void Quit(int status = 0)
        {
            quitting?.Invoke();
            Environment.Exit(status);
        }

        internal static void Log(object message, LogType type)
        {
            Console.Error.WriteLine(message);
            logMessageReceived?.Invoke(message.ToString(), "", type);
        }
    }

    public static class Debug
    {
        public static void Log(object message) => Application.Log(message, LogType.Log);
        public static void LogWarning(object message) => Application.Log(message, LogType.Warning);
        public static void LogError(object message) => Application.Log(message, LogType.Error);
    }

    public static class JsonUtility
    {
        // Like Unity's, it writes fields and no properties.
        static readonly JsonSerializerOptions k_Fields =
            new JsonSerializerOptions { IncludeFields = true, IgnoreReadOnlyProperties = true };
        public static T FromJson<T>(string text) => JsonSerializer.Deserialize<T>(text, k_Fields);
        public static string ToJson(object value) => JsonSerializer.Serialize(value, k_Fields);
    }

    public enum RuntimeInitializeLoadType { BeforeSceneLoad }

    public class RuntimeInitializeOnLoadMethodAttribute : Attribute
    {
        public RuntimeInitializeOnLoadMethodAttribute(RuntimeInitializeLoadType when) { }
    }
}

namespace UnityEngine.Scripting
{
    public class AlwaysLinkAssemblyAttribute : Attribute { }
}

namespace UnityEngine.SceneManagement
{
    public struct Scene
    {
        public GameObject[] roots;
        public bool isLoaded => true;
        public GameObject[] GetRootGameObjects() => roots;
    }

    public static class SceneManager
    {
        internal static readonly List<Scene> open = new List<Scene>();
        public static int sceneCount => open.Count;
        public static Scene GetSceneAt(int index) => open[index];
    }
}
