package learn

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/internal/policy/presets"
)

// minSiblings is how many names make a wildcard worth its breadth.
const minSiblings = 3

// sharedHosting lists domains below which strangers get names, and which the
// public suffix list covers in part or not at all.
const sharedHosting = ` aliyuncs.com amazon.com amazonaws.com amazoncognito.com appdomain.cloud atlassian.net
auth0.com azure.com azure.net azurecr.io azurefd.net b-cdn.net backblazeb2.com cloudflare.net
cloudflarestorage.com digitaloceanspaces.com fastly.net force.com fury.io github.dev gitlab.io
googleapis.com googleusercontent.com jfrog.io linodeobjects.com loca.lt medium.com myqcloud.com nip.io
okta.com oraclecloud.com pipedream.net run.app salesforce.com sentry.io sharepoint.com slack.com sslip.io
substack.com tumblr.com visualstudio.com wasabisys.com webhook.site windows.net wordpress.com zendesk.com `

// wholeHosts leaves out the rules for single requests, which a preset or a
// wildcard would widen to all that the host offers.
func wholeHosts(rules []Rule) []Rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r Rule) bool { return strings.Contains(r.Text, " ") })
}

// suggestPresets names few presets that cover the rules, the most useful first.
func suggestPresets(rules []Rule) (lines []string) {
	all := presets.All()
	lists := make([]*allowlist.List, len(all))
	for i, p := range all {
		lists[i] = allowlist.New(allowlist.Options{Allow: p.Rules()})
	}
	left := slices.Clone(rules)
	for {
		var best presets.Preset
		var covered []string
		for i, p := range all {
			var texts []string
			for _, rule := range left {
				// A preset's wildcard over shared hosting is never the thing to suggest.
				d := lists[i].Decide(rule.dest)
				if parent, wild := strings.CutPrefix(d.Rule.String(), "*."); d.Allowed && (!wild || hasOneOwner(parent)) {
					texts = append(texts, rule.Text)
				}
			}
			if len(texts) > len(covered) {
				best = p
				covered = texts
			}
		}
		if len(covered) == 0 {
			return lines
		}
		lines = append(lines, fmt.Sprintf("# suggestion: --preset %s covers %s", best.Name, strings.Join(covered, ", ")))
		left = slices.DeleteFunc(left, func(r Rule) bool { return slices.Contains(covered, r.Text) })
	}
}

// suggestWildcards names the wildcards that would each replace several rules.
func suggestWildcards(rules []Rule) (lines []string) {
	siblings := map[string]int{}
	for _, rule := range rules {
		_, parent, _ := strings.Cut(rule.dest.Host(), ".")
		if !rule.dest.Addr().IsValid() && hasOneOwner(parent) {
			ports := strings.TrimPrefix(rule.Text, rule.dest.Host())
			siblings["*."+parent+ports]++
		}
	}
	for _, wildcard := range slices.Sorted(maps.Keys(siblings)) {
		if n := siblings[wildcard]; n >= minSiblings {
			lines = append(lines, fmt.Sprintf("# suggestion: %s covers %d of these, if one owner holds every name there", wildcard, n))
		}
	}
	return lines
}

// hasOneOwner reports whether, as far as is known, the names below parent all
// belong to whoever holds parent.
func hasOneOwner(parent string) bool {
	owner, err := publicsuffix.EffectiveTLDPlusOne("x." + parent)
	if err != nil || len(owner) > len(parent) {
		return false
	}
	for shared := range strings.FieldsSeq(sharedHosting) {
		if strings.HasSuffix("."+parent, "."+shared) {
			return false
		}
	}
	return true
}
