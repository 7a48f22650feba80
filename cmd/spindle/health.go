package main

import (
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/monitor"
	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
)

func (a *app) healthCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "health [URL]",
		Short: "Probe a running process, for a container's health check",
		Long: `Get URL, and exit with 0 if it answers 200 within 5 seconds.

The default is /readyz on SPINDLE_METRICS_LISTEN, or else on SPINDLE_LISTEN.`,
		Example: `  spindle health
  spindle health http://127.0.0.1:9471/healthz`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			address := a.settings.MetricsListen
			if address == "" || address == settings.MetricsOff {
				address = a.settings.Listen
			}
			target := monitor.URL(address) + "/readyz"
			if len(args) > 0 {
				target = args[0]
				if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" {
					return usage("the URL must look like http://127.0.0.1:9471/readyz")
				}
			}
			if _, err := monitor.Get(cmd.Context(), target); err != nil {
				return err
			}
			fmt.Println("ok")
			return nil
		},
	}
}
