package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/settings"
	"github.com/signal-spindle/spindle/distributor"
)

func (a *app) distributorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "distributor",
		Short: "Take back the claims of dead workers",
		Long: `Take back the claims of dead workers, and publish the reclaim rate.

Every database needs one distributor. Run more to survive the loss of one: a
lease elects the one that sweeps.`,
		Example: `  spindle distributor --metrics-listen :9471`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.settings.Distributor()
			if err != nil {
				return err
			}
			cfg.Logger, cfg.Registerer = a.log, a.registry
			return a.runDaemon(cmd.Context(), settings.MetricsDefault, func(ctx context.Context, d *daemon) error {
				st, err := d.openStore(ctx)
				if err != nil {
					return err
				}
				sweeper, err := distributor.New(st, cfg)
				if err != nil {
					return err
				}
				return sweeper.Run(ctx)
			})
		},
	}
	settingFlag(cmd.Flags(), "reclaim-after", "DURATION", "how long a claim may lack a heartbeat")
	settingFlag(cmd.Flags(), "reclaim-alert", "RATIO", "alert above this reclaim rate")
	settingFlag(cmd.Flags(), "sweep-every", "DURATION", "how often to sweep")
	settingFlag(cmd.Flags(), "metrics-listen", "HOST:PORT", "serve metrics and probes")
	return cmd
}
