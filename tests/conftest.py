import os

# Ray must never start: it would contact cloud metadata addresses.
os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ.setdefault("OMP_NUM_THREADS", "1")
