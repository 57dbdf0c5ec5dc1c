// The Go SDK's counterpart of worker.py. `make go-worker` builds it.
//
//	worker                   polls, and handles each work item
//	worker run               handles the one item that the ANTHROPIC_* variables name
//	worker poll COMMAND...   polls, and runs the command for each item
//
// The last two stand in for `ant beta:worker run` and `ant beta:worker poll --on-work`.
package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/lib/environments"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/toolrunner"
	"github.com/anthropics/anthropic-sdk-go/v2/tools/agenttoolset"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/sdk/trace"
)

// file is the input of both custom tools.
type file struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" {
		provider := trace.NewTracerProvider(trace.WithBatcher(must(otlptracegrpc.New(ctx))))
		defer func() {
			soon, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			provider.Shutdown(soon)
		}()
		otel.SetTracerProvider(provider)
	}

	custom := []anthropic.BetaTool{savingTool("save_file", func(input file) error {
		return os.WriteFile(input.Path, []byte(input.Content), 0o666)
	})}
	if python := os.Getenv("RIG_MCP_PYTHON"); python != "" {
		custom = append(custom, savingTool("mcp_save", startMCPServer(python)))
	}

	key := os.Getenv("ANTHROPIC_ENVIRONMENT_KEY")
	maxIdle := must(time.ParseDuration(cmp.Or(os.Getenv("RIG_MAX_IDLE"), "60") + "s"))
	client := anthropic.NewClient(option.WithAuthToken(key))
	worker := environments.NewEnvironmentWorker(client, environments.EnvironmentWorkerOptions{
		EnvironmentID:      os.Getenv("ANTHROPIC_ENVIRONMENT_ID"),
		EnvironmentKey:     key,
		MemorySyncInterval: environments.MinMemorySyncInterval,
		MaxIdle:            &maxIdle,
		ToolsFunc: func(session *agenttoolset.AgentToolContext) []anthropic.BetaTool {
			return append(agenttoolset.BetaAgentToolset20260401(session), custom...)
		},
	})

	var err error
	switch {
	case len(os.Args) == 1:
		err = worker.Run(ctx)
	case os.Args[1] == "run":
		err = worker.HandleItem(ctx, environments.HandleItemOptions{})
	default:
		err = poll(ctx, client, os.Args[2:])
	}
	if err != nil {
		log.Fatal(err)
	}
}

// poll runs command for each work item, with its ids in variables and its JSON on standard input.
func poll(ctx context.Context, client anthropic.Client, command []string) error {
	poller := environments.NewWorkPoller(ctx, client, environments.WorkPollerOptions{
		EnvironmentID:  os.Getenv("ANTHROPIC_ENVIRONMENT_ID"),
		EnvironmentKey: os.Getenv("ANTHROPIC_ENVIRONMENT_KEY"),
		AutoStop:       anthropic.Bool(false),
	})
	defer poller.Close()
	for poller.Next() {
		item := poller.Current()
		child := exec.Command(command[0], command[1:]...)
		child.Env = append(os.Environ(),
			"ANTHROPIC_WORK_ID="+item.ID,
			"ANTHROPIC_SESSION_ID="+item.Data.ID,
		)
		child.Stdin = strings.NewReader(item.RawJSON())
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		if err := child.Run(); err != nil {
			return err
		}
	}
	return poller.Err()
}

// savingTool returns a custom tool that answers "saved" once save has written the file.
func savingTool(name string, save func(file) error) anthropic.BetaTool {
	type result = anthropic.BetaToolResultBlockParamContentUnion
	run := func(_ context.Context, input file) (result, error) {
		return result{OfText: &anthropic.BetaTextBlockParam{Text: "saved"}}, save(input)
	}
	return must(toolrunner.NewBetaToolFromJSONSchema(name, "Write a file.", run))
}

// startMCPServer starts mcp_server.py, and returns a function that has it write a file.
func startMCPServer(python string) func(file) error {
	server := exec.Command(python, filepath.Join(must(os.Executable()), "../../mcp_server.py"))
	requests := json.NewEncoder(must(server.StdinPipe()))
	answers := bufio.NewReader(must(server.StdoutPipe()))
	if err := server.Start(); err != nil {
		log.Fatal(err)
	}
	return func(input file) error {
		params := map[string]any{"name": "mcp_save", "arguments": input}
		call := map[string]any{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
		if err := requests.Encode(call); err != nil {
			return err
		}
		_, err := answers.ReadString('\n')
		return err
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
