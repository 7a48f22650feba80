package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/gateway"
)

func (a *app) gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Serve the HTTP API and the console",
		Long: `Serve the HTTP API under /api/v1, and the console at /.

An address that is not loopback needs SPINDLE_TOKENS_FILE (see "spindle token"),
SPINDLE_TOKEN or SPINDLE_TOKEN_FILE. The token has no flag, because other users
can read a command line.

With SPINDLE_TLS_CERT_FILE and SPINDLE_TLS_KEY_FILE it serves HTTPS. Behind a
proxy, SPINDLE_PUBLIC_URL says where people reach it.`,
		Example: `  spindle gateway
  spindle gateway --listen :9470 --tokens-file /etc/spindle/tokens
  SPINDLE_TOKEN_FILE=token.txt spindle gateway --listen :9470`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.settings.Gateway()
			if err != nil {
				return err
			}
			cfg.Logger, cfg.Registerer = a.log, a.registry
			return a.runDaemon(cmd.Context(), settings.MetricsOff, func(ctx context.Context, d *daemon) error {
				listener, err := a.settings.ListenForGateway()
				if err != nil {
					return err
				}
				return gateway.OpenAndServe(ctx, listener, cfg, d.openStore)
			})
		},
	}
	settingFlag(cmd.Flags(), "listen", "HOST:PORT", "serve the API and console")
	settingFlag(cmd.Flags(), "tokens-file", "FILE", "the file of named tokens")
	settingFlag(cmd.Flags(), "metrics-listen", "HOST:PORT", "serve metrics and probes")
	return cmd
}
