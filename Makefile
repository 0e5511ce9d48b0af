PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
BENCH := .venv-peers/bin/python -m benchmarks

.PHONY: demo setup test lint scores bench clean

demo: .venv/.core  ## Train CartPole on Ray
	$(BIN)/tiltyard train cartpole

setup: .venv/.extras  ## Install all that the tests need

# No thread may spin while it waits, since that takes the core from the other worker.
test: setup  # compiled first, since the tests start hundreds of processes
	$(BIN)/python -m compileall -q tiltyard
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 \
		$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

scores: setup .venv-peers/.installed  ## The shipped recipes on three seeds each
	missed=0; for part in scores published sac pixels self_play demonstrations racing arena monster \
		families teachers godot shipping red_team text_scores thinking pretrained distillation \
		rewards sampling_server lore_reading lore_search; do \
		$(BIN)/python -m benchmarks.$$part || missed=1; done; \
	$(BIN)/python -m benchmarks.monster_135m --again || missed=1; exit $$missed

bench: setup .venv-peers/.installed  ## Speed, learning and memory, beside the peers; then the rest
	$(BENCH) speed
	$(BENCH) learning
	$(BENCH) memory
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.recovery
	$(BIN)/python -m benchmarks.large_data
	$(BIN)/python -m benchmarks.qlora
	$(BIN)/python -m benchmarks.simulator
	$(BIN)/python -m benchmarks.game_ppo
	$(BIN)/python -m benchmarks.runtime
	$(BIN)/python -m benchmarks.serving

clean:  ## Forget compiled kernels and build products
	find tiltyard -name '*.nb[ic]' -delete
	rm -rf build dist

# torch goes first, so that nothing else chooses its build.
.venv/.core: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/.extras: .venv/.core
	$(PIP) --editable '.[atari,box2d,dev,envpool,minari,minatar,minigrid,mlflow,mujoco,onnx,pettingzoo,postgres,quantize,serve,text,video,wandb]'
	$(BIN)/python -m tests.fetch_models
	touch $@

.venv-peers/.installed: benchmarks/peers.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --constraint constraints.txt torch
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@
