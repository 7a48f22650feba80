package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/gateway"
	"github.com/signal-spindle/spindle/store"
)

func (a *app) gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve the HTTP API and the console",
		Long: `Serve the HTTP API under /api/v1, and the console at /.

An address that is not loopback needs SPINDLE_TOKEN. The token has no flag,
because other users can read a command line.`,
		Example: `  spindle gateway
  SPINDLE_TOKEN=$(cat token.txt) spindle gateway --listen :9470`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.settings.Gateway()
			if err != nil {
				return err
			}
			cfg.Logger, cfg.Registerer = a.log, a.registry
			return a.daemon(cmd.Context(), settings.MetricsOff, func(st *store.Store) (service, error) {
				g, err := gateway.New(st, cfg)
				return service{run: func(ctx context.Context) error {
					listener, err := a.settings.ListenForGateway()
					if err != nil {
						return err
					}
					return g.Serve(ctx, listener)
				}}, err
			})
		},
	}
	settingFlag(cmd.Flags(), "listen", "HOST:PORT", "serve the API and console")
	settingFlag(cmd.Flags(), "metrics-listen", "HOST:PORT", "serve metrics and probes")
	return cmd
}
