PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# TORCH_INDEX names a package index to take torch from, such as PyTorch's own for CPUs.
TORCH_INDEX ?=
TEST_MODELS := HuggingFaceTB/SmolLM2-135M-Instruct distilbert/distilgpt2 google/flan-t5-small \
	intfloat/e5-small-v2 HuggingFaceTB/SmolVLM-256M-Instruct openai/whisper-tiny \
	cross-encoder/ms-marco-MiniLM-L6-v2
LOADING_TESTS := $(addprefix tests/adapters/runners/test_,memory.py large_models.py)
MEDIA_TESTS := tests/adapters/test_vision.py tests/generation/test_seeing.py \
	tests/api/openai/test_audio.py tests/api/native/test_rerank.py

.PHONY: serve install models check test test-audit test-bulk test-families test-loading test-media \
	test-runners test-core stress

serve: install
	$(BIN)/inhouse pull --missing
	$(BIN)/inhouse serve $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt hatch_build.py $(wildcard adapters/runners/fused/core/*)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"inhouse needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(if $(TORCH_INDEX),$(BIN)/pip install --no-deps -c constraints.txt --index-url $(TORCH_INDEX) torch)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

models: install
	$(BIN)/inhouse pull --missing
	$(BIN)/inhouse pull --missing $(TEST_MODELS)

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Two at a time, since starting a server uses one core. torch's idle threads must then not spin.
test: models
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile $(ARGS) \
		--ignore tests/stress/test_bulk.py --ignore tests/generation/test_families.py \
		$(addprefix --ignore ,tests/audit tests/adapters/runners $(MEDIA_TESTS))

# Apart from the others, since it compiles each build of the C core, and runs transformers too.
test-runners: models
	OMP_WAIT_POLICY=passive $(BIN)/pytest tests/adapters/runners $(addprefix --ignore ,$(LOADING_TESTS))

# Apart from the others, since these few are slow, and would end up running alone.
test-loading: models
	OMP_WAIT_POLICY=passive $(BIN)/pytest $(LOADING_TESTS)

# Apart from the others, since each of these loads many models.
test-media: models
	OMP_WAIT_POLICY=passive $(BIN)/pytest $(MEDIA_TESTS)

# Apart from the others, since a replay loads each model again.
test-audit: models
	OMP_WAIT_POLICY=passive $(BIN)/pytest tests/audit

# Apart from the others, since it serves more than twenty models.
test-families: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest tests/generation/test_families.py

# Apart from the others, since it is long.
test-bulk: models
	OMP_WAIT_POLICY=passive $(BIN)/pytest tests/stress/test_bulk.py

stress: models
	TEST_STRESS=1 $(BIN)/pytest -s tests/stress

# The C core's tests, on fresh builds: warnings are errors, and the sanitizers are on.
# AVX2's build runs them all. The others differ from it in one header, and run those that reach it.
CORE_TESTS := avx2 or (avx512 and (known_answers or same_bits or odd or draws or warning))
test-core: models
	TEST_CFLAGS="-Wall -Wextra -Wshadow -Werror -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	HF_HUB_DISABLE_PROGRESS_BARS=1 ASAN_OPTIONS=detect_leaks=0 $(BIN)/pytest -s -k "$(CORE_TESTS)" \
		$(addprefix tests/adapters/runners/test_,fused.py encoders.py sampling.py pictures.py)

include tests/clients/clients.mk tests/support/arm.mk config/wheelhouse.mk
