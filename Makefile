ROOT := github.com/hookonce/hookonce
MODULES := . inbox examples/inbox internal/integration
GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(CURDIR)/.bin/golangci-lint-$(GOLANGCI_VERSION)
# The API records are tied to one Go version: 1.27 gives json.RawMessage another name.
API_GO := GOTOOLCHAIN=go1.26.8
# A record for each module that users import. Outside the workspace, the root's leaves the others out.
ROOT_API = GOWORK=off $(API_GO) go tool apidiff -m $(1) .ci/api.export $(ROOT)
INBOX_API = $(API_GO) go tool apidiff $(1) .ci/inbox-api.export $(ROOT)/inbox
FUZZTIME := 30s

.PHONY: demo test lint api-check api bench fuzz crash

demo:
	go run ./examples/quickstart
	go run ./examples/inbox/demo

# The last line names no package, so that go test shows what was skipped and why.
test:
	go test -race ./... ./inbox/... ./examples/inbox/... ./internal/integration/bench
	go test -run '^TestAllocations' .
	cd internal/integration && go test -race -timeout 30m

lint: api-check $(GOLANGCI)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	for module in $(MODULES); do (cd $$module && go vet ./... && $(GOLANGCI) run ./...) || exit 1; done

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv $(@D)/golangci-lint $@

# apidiff exits with 0 whatever it finds, so its output decides.
api-check:
	@breaks=$$($(call ROOT_API,-incompatible) && $(call INBOX_API,-incompatible)) || exit 1; \
	test -z "$$breaks" || { echo "$$breaks"; echo "The API broke. If users gain by it, put the upgrade step in CHANGELOG.md and run 'make api'."; exit 1; }

api:
	GOFLAGS=-trimpath $(call ROOT_API,-w)
	GOFLAGS=-trimpath $(call INBOX_API,-w)

# For a part of it: make bench ONLY=verify,middleware
bench:
	cd internal/integration && go run ./bench -only '$(ONLY)'

fuzz:
	for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$package || exit 1; \
		done; \
	done

crash:
	cd internal/integration && go test -v -timeout 1h -run '^TestCrashes$$|^TestAKilled' -crash.events 5000
