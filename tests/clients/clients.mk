# Other people's libraries have an environment of their own, so that their pins never bind ours.
CLIENTS_VENV ?= .venv-clients
# Where there is one, it is tested as an upstream.
LLAMA_SERVER ?= $(shell command -v llama-server)

.PHONY: test-clients install-clients

test-clients: models install-clients $(if $(LLAMA_SERVER),build/gguf/done)
	OMP_WAIT_POLICY=passive TEST_LLAMA_SERVER=$(LLAMA_SERVER) TEST_GGUF=build/gguf \
	TEST_INHOUSE=$(abspath $(BIN))/inhouse $(CLIENTS_VENV)/bin/pytest tests/clients $(ARGS)

install-clients: $(CLIENTS_VENV)/installed tests/clients/node_modules/installed

$(CLIENTS_VENV)/installed: tests/clients/requirements.txt tests/clients/constraints.txt
	test -x $(CLIENTS_VENV)/bin/pip || $(PYTHON) -m venv $(CLIENTS_VENV)
	$(CLIENTS_VENV)/bin/pip install -r tests/clients/requirements.txt -c tests/clients/constraints.txt
	touch $@

tests/clients/node_modules/installed: tests/clients/package.json tests/clients/package-lock.json
	@command -v npm >/dev/null || { echo "The clients' tests need Node.js and npm. Install them."; exit 1; }
	npm ci --prefix tests/clients --ignore-scripts --no-audit --no-fund --no-update-notifier
	touch $@

build/gguf/done: | models
	$(BIN)/python -m tests.support.to_gguf ibm-granite/granite-4.0-350m $(@D)/granite.gguf
	$(BIN)/python -m tests.support.to_gguf HuggingFaceTB/SmolLM2-135M-Instruct $(@D)/smol.gguf
	touch $@
