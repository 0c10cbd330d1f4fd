// Command bench times hookonce beside its peers, and prints the tables of
// docs/performance.md. It stops if either side gives a wrong answer.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

var parts = []struct {
	name string
	run  func(*bench)
}{
	{"verify", (*bench).verify},
	{"middleware", (*bench).middleware},
	{"senders", (*bench).senders},
	{"tenants", (*bench).tenants},
	{"refusals", (*bench).refusals},
	{"http", (*bench).loopback},
	{"intx", (*bench).inTx},
	{"claims", (*bench).claims},
	{"trips", (*bench).trips},
	{"intake", (*bench).intake},
	{"working", (*bench).working},
	{"latency", (*bench).latency},
	{"scale", (*bench).scale},
	{"vacuum", (*bench).afterVacuum},
	{"bulk", (*bench).bulk},
	{"bodies", (*bench).largeBodies},
	{"lookups", (*bench).lookUps},
	{"catchup", (*bench).catchUp},
	{"redis", (*bench).redis},
	{"growth", (*bench).growth},
	{"memory", (*bench).memory},
	{"calls", (*bench).calls},
}

func main() {
	b := &bench{out: os.Stdout, maxRequests: 512}
	flag.IntVar(&b.rounds, "rounds", 21, "interleaved rounds for each figure")
	flag.DurationVar(&b.roundTime, "round", 30*time.Millisecond, "least time of one side in one round")
	only := flag.String("only", "", "parts to run, with commas between; empty for all")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this file")
	flag.Parse()

	var names []string
	for _, part := range parts {
		names = append(names, part.name)
	}
	wanted := strings.Fields(strings.ToLower(strings.ReplaceAll(*only, ",", " ")))
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			log.Fatalf("no part is called %q: there are %s", name, strings.Join(names, ", "))
		}
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%s %s/%s, %d cores; medians of %d rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), b.rounds)
	for _, part := range parts {
		if len(wanted) == 0 || slices.Contains(wanted, part.name) {
			part.run(b)
		}
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func expect[T comparable](got, want T) {
	if got != want {
		panic(fmt.Sprintf("got %v, want %v", got, want))
	}
}
