# For nodes that have Ray and torch but not Tiltyard. In the folder that you submit:
#
#   pip wheel --no-deps PATH/TO/A/CLONE
#   ray job submit --working-dir . --runtime-env runtime-env.yaml -- python -m tiltyard train ...
#
# Each node installs the wheel, and whichever of its dependencies the node lacks.
# For language models, write .whl[text].
pip:
  - ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/tiltyard-0.1.0-py3-none-any.whl
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "60"  # for `ray job stop` to let a checkpoint be saved and uploaded
