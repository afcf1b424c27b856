import os

# Ray must never start: it would contact cloud metadata addresses.
os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ.update(ORT_DISABLE_TELEMETRY="1", DOTNET_CLI_TELEMETRY_OPTOUT="1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
