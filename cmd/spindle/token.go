package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/render"
	"github.com/signal-spindle/spindle/internal/seq"
	"github.com/signal-spindle/spindle/internal/tokens"
)

func (a *app) tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Make, list and remove the gateway's named tokens",
		Long: `Edit the file that SPINDLE_TOKENS_FILE names. It has each token's name, roles and
queues, and only a hash of its secret. A running gateway takes up each change.

These commands need no database.`,
		Example: `  spindle token new alertmanager --role submit --queue remediate >alertmanager.token
  spindle token ls
  spindle token rm alertmanager`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usage("token needs one of new, ls and rm") },
	}
	settingFlag(cmd.PersistentFlags(), "tokens-file", "FILE", "the file of named tokens")
	cmd.AddCommand(a.tokenNewCommand(), a.tokenLsCommand(), a.tokenRmCommand())
	return cmd
}

func (a *app) tokenNewCommand() *cobra.Command {
	var roles, queues []string
	cmd := &cobra.Command{
		Use:   "new NAME --role ROLE... [--queue QUEUE]...",
		Short: "Add a token, and print its secret",
		Long: `Add a token, and print its secret alone on stdout. It cannot be shown again.
NAME is the actor of whatever its holder does.

  read     sees signals with their payloads, statistics and the audit trail
  submit   submits signals
  work     claims signals, and reports on them
  operate  reads, and changes signals, queues, limits and schedules`,
		Example: `  spindle token new ana --role operate
  spindle token new shop --role submit,read --queue orders --queue mail >shop.token`,
		Args:              exactlyOne("the token's name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, args []string) error {
			token := tokens.Token{Name: args[0], Queues: distinct(queues)}
			token.Roles = seq.Map(distinct(seq.Map(roles, strings.ToLower)), func(name string) tokens.Role { return tokens.Role(name) })
			if len(roles) == 0 {
				return usage("a token needs a --role: read, submit, work or operate")
			}
			if err := token.Validate(); err != nil {
				return usageError{err}
			}
			return a.withTokensFile("add a token to", func(path string) error {
				secret, err := tokens.Add(path, token)
				if err != nil {
					return err
				}
				if _, err := fmt.Println(secret); err != nil {
					return fmt.Errorf("its secret is lost, so remove it and make it again: %w", err)
				}
				return nil
			})
		},
	}
	cmd.Flags().StringSliceVar(&roles, "role", nil, "give it this `ROLE`; repeatable")
	cmd.Flags().StringSliceVarP(&queues, "queue", "q", nil, "hold it to this `QUEUE`; repeatable (default every queue)")
	names := seq.Map(tokens.Roles(), func(role tokens.Role) string { return string(role) })
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)) // fails only for a flag that does not exist
	return cmd
}

// distinct returns names trimmed, sorted and once each. It returns nil if there are none.
func distinct(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(seq.Map(names, strings.TrimSpace))))
}

func (a *app) tokenLsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "ls",
		Short:             "List the tokens, with their roles and queues",
		Example:           `  spindle token ls --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			return a.withTokensFile("list", func(path string) error {
				all, err := tokens.Load(path)
				switch {
				case err != nil:
				case asJSON:
					err = render.TokensJSON(os.Stdout, all)
				case len(all) == 0:
					fmt.Fprintln(os.Stderr, "No tokens. Make one with `spindle token new`.")
				default:
					_, err = fmt.Print(render.Tokens(all))
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func (a *app) tokenRmCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rm NAME",
		Short:             "Remove a token, and so end its sessions",
		Example:           `  spindle token rm ana`,
		Args:              exactlyOne("the token's name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(_ *cobra.Command, args []string) error {
			return a.withTokensFile("remove a token from", func(path string) error {
				if err := tokens.Remove(path, args[0]); err != nil {
					return err
				}
				_, err := fmt.Printf("Token %s is removed.\n", args[0])
				return err
			})
		},
	}
}

// withTokensFile runs use on the file that the settings name. Its error says what was being done.
func (a *app) withTokensFile(doing string, use func(path string) error) error {
	if a.settings.TokensFile == "" {
		return usage("say which file has the tokens, with SPINDLE_TOKENS_FILE or --tokens-file")
	}
	if err := use(a.settings.TokensFile); err != nil {
		return fmt.Errorf("%s the tokens file: %w", doing, err)
	}
	return nil
}
