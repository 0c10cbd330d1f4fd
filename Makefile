MODULES := . examples/inbox internal/integration
GOLANGCI_VERSION := v2.15.0
GOLANGCI := $(CURDIR)/.bin/golangci-lint-$(GOLANGCI_VERSION)
API := .ci/api.export
# The record is tied to one Go version: 1.27 gives json.RawMessage another name.
APIDIFF := GOTOOLCHAIN=go1.26.8 go tool apidiff
FUZZTIME := 30s

.PHONY: demo test lint api-check api bench fuzz crash

demo:
	go run ./examples/quickstart

# The last line names no package, so that go test shows what was skipped and why.
test:
	go test -race ./...
	go test -run '^TestAllocations' .
	cd examples/inbox && go test -race ./...
	cd internal/integration && go test -race ./bench
	cd internal/integration && go test -race -timeout 30m

lint: api-check $(GOLANGCI)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	for module in $(MODULES); do (cd $$module && go vet ./... && $(GOLANGCI) run ./...) || exit 1; done

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)
	mv $(@D)/golangci-lint $@

# apidiff exits with 0 whatever it finds, so its output decides.
api-check:
	@breaks=$$($(APIDIFF) -m -incompatible $(API) $$(go list -m)) || exit 1; \
	test -z "$$breaks" || { echo "$$breaks"; echo "The API broke. If users gain by it, put the upgrade step in CHANGELOG.md and run 'make api'."; exit 1; }

api:
	GOFLAGS=-trimpath $(APIDIFF) -m -w $(API) $$(go list -m)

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
	cd internal/integration && go test -v -timeout 1h -run '^TestCrashes$$' -crash.events 5000
