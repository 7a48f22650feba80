package main

import (
	"fmt"
	"net/netip"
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

The default is /readyz on SPINDLE_METRICS_LISTEN, or else on SPINDLE_LISTEN.
With SPINDLE_TLS_CERT_FILE the latter is HTTPS, and the certificate is not
checked there or at a loopback URL.`,
		Example: `  spindle health
  spindle health http://127.0.0.1:9471/healthz`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			target, own, err := a.healthTarget(args)
			if err != nil {
				return err
			}
			get := monitor.Get
			if own && a.settings.TLSCertFile != "" {
				get = monitor.GetOwn
			}
			if _, err := get(cmd.Context(), target); err != nil {
				return err
			}
			fmt.Println("ok")
			return nil
		},
	}
}

// healthTarget also reports whether the URL is this machine's own, with no secret for an impostor to get.
func (a *app) healthTarget(args []string) (target string, own bool, err error) {
	if len(args) == 0 {
		if address := a.settings.MetricsListen; address != "" && address != settings.MetricsOff {
			return monitor.URL("http", address) + "/readyz", true, nil
		}
		return monitor.URL(a.settings.GatewayScheme(), a.settings.Listen) + "/readyz", true, nil
	}
	u, err := url.Parse(args[0])
	if err != nil || u.Scheme != "http" && u.Scheme != "https" {
		return "", false, usage("the URL must look like http://127.0.0.1:9471/readyz")
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return args[0], u.User == nil && (ip.IsLoopback() || u.Hostname() == "localhost"), nil
}
