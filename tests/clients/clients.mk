# Other people's libraries have an environment of their own, so that their pins never bind ours.
CLIENTS_VENV ?= .venv-clients

.PHONY: test-clients

test-clients: models $(CLIENTS_VENV)/installed
	TEST_INHOUSE=$(abspath $(BIN))/inhouse $(CLIENTS_VENV)/bin/pytest tests/clients $(ARGS)

$(CLIENTS_VENV)/installed: tests/clients/requirements.txt tests/clients/constraints.txt
	test -x $(CLIENTS_VENV)/bin/pip || $(PYTHON) -m venv $(CLIENTS_VENV)
	$(CLIENTS_VENV)/bin/pip install -r tests/clients/requirements.txt -c tests/clients/constraints.txt
	touch $@
