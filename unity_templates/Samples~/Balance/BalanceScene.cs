using UnityEngine;

namespace MLAgentsBridge.Samples
{
    /// <summary>Fills the scene with copies of one agent, and adds a camera and a light.</summary>
    public sealed class BalanceScene : MonoBehaviour
    {
        const int k_Columns = 4;
        const float k_Spacing = 8;

        public BalanceAgent agent;
        public int agents = 12;

        void Awake()
        {
            for (var i = 1; i < agents; i++)
            {
                var place = new Vector3(i % k_Columns * k_Spacing, 0, i / k_Columns * k_Spacing);
                Instantiate(agent).transform.localPosition = place;
            }
            var view = new GameObject("Camera");
            view.AddComponent<Camera>();
            view.AddComponent<Light>().type = LightType.Directional;
            view.transform.localPosition = new Vector3(12, 20, -14);
            view.transform.localRotation = Quaternion.Euler(42, 0, 0);
        }
    }
}
