package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/allowlist"
	"github.com/postern/postern/firewall"
	"github.com/postern/postern/internal/caps"
	"github.com/postern/postern/internal/child"
	"github.com/postern/postern/internal/event"
	"github.com/postern/postern/internal/hostaddr"
	"github.com/postern/postern/internal/mounts"
	"github.com/postern/postern/internal/proof"
	"github.com/postern/postern/internal/supervisor"
	"github.com/postern/postern/netns"
)

// maxListed bounds the address rules that the firewall is given, each of which
// slows the start. With more, every connection is captured and decided on.
const maxListed = 64

// nowhere is slirp4netns's resolver address, which is switched off: a probe ends there.
var nowhere = netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 0, 3}), 1)

// spec describes the sandbox to its init process. The caller closes its canaries.
func (w *confined) spec(ctx context.Context, t try, set *netns.Set) (*child.Spec, error) {
	r := w.run
	spec := &child.Spec{
		Keep: caps.ForCommand(), HelperPath: os.Getenv("PATH"),
		User: cmp.Or(os.Getenv("USER"), os.Getenv("LOGNAME")), Home: os.Getenv("HOME"), Shell: os.Getenv("SHELL"),
		Canaries: &proof.Canaries{}, Files: r.files.plan,
	}
	w.sockets = mounts.Sockets{Keep: r.sockets, RuntimeDir: os.Getenv("XDG_RUNTIME_DIR"), TempDirs: []string{os.Getenv("TMUX_TMPDIR")}}
	if w.sockets.User = os.Geteuid(); r.account != nil {
		w.sockets.User = int(r.account.UID)
	}
	agent := getenv(r.env, "SSH_AUTH_SOCK")
	if info, err := os.Stat(agent); err == nil && info.Mode()&os.ModeSocket != 0 {
		w.sockets.Keep = append(slices.Clip(r.sockets), agent)
	}
	err := w.findSockets(ctx)
	if err != nil {
		return nil, child.Fail(child.StepSockets, err)
	}
	spec.Sockets = w.sockets

	if set == nil {
		err = w.addSupervisor(ctx, spec)
	} else {
		err = w.addNamespace(spec, t)
	}
	if err != nil {
		return nil, err
	}
	if err := addCanaries(spec, r.list); err != nil {
		spec.Canaries.Close()
		return nil, child.Fail(child.StepProof, err)
	}
	return spec, nil
}

// findSockets lists the host's sockets, and those among the kept ones that are a way out.
func (w *confined) findSockets(ctx context.Context) (err error) {
	if w.sockets.Listening, err = mounts.Listening(ctx); err != nil {
		return err
	}
	ways, err := w.sockets.WaysOut(ctx, func(name string) string { return getenv(w.run.env, name) })
	w.run.waysOut = nil
	for _, way := range ways {
		w.run.waysOut = append(w.run.waysOut, event.WayOut(way))
	}
	return err
}

func (w *confined) addSupervisor(ctx context.Context, spec *child.Spec) error {
	hidden, err := w.sockets.Survey(ctx)
	if err != nil {
		return child.Fail(child.StepSockets, err)
	}
	spec.GuardRemovals = hidden.Removable()
	w.supervisor, err = supervisor.New(supervisor.Options{
		Proxy: w.proxy.Diverted(), Root: w.process.PID(), Hidden: hidden, Warn: w.run.journal.Warn,
	})
	if err != nil {
		return child.Fail(child.StepListeners, err)
	}
	if w.run.account != nil {
		if spec.SetUID = caps.Effective().Has(unix.CAP_SYS_ADMIN); !spec.SetUID {
			w.run.caveat = "sudo will not work: in mode seccomp it needs postern to have CAP_SYS_ADMIN"
		}
	}
	spec.Wall, spec.Door, w.door = child.Supervised, w.supervisor.Door(), w.supervisor.Door().String()
	return nil
}

func (w *confined) addNamespace(spec *child.Spec, t try) (err error) {
	switch {
	case t.mode == Slirp:
		spec.Wall = child.Slirp
	case t.uncaptured:
		spec.Wall = child.Uncaptured
	}
	for _, s := range w.run.list.Datagrams() {
		spec.Datagrams = append(spec.Datagrams, kernelSpan(s))
	}
	w.addListed(spec)
	if err := w.addBridges(spec); err != nil {
		return child.Fail(child.StepListeners, err)
	}
	spec.Replaced = map[string]string{}
	maps.Copy(spec.Replaced, w.run.inspection.bundles)
	if path := w.run.credentials.path; path != "" {
		aliases, err := mounts.Aliases()
		if err != nil {
			return child.Fail(child.StepFiles, err)
		}
		spec.Replaced[path] = ""
		for _, alias := range aliases(path) {
			spec.Replaced[alias.Path] = ""
		}
	}
	return nil
}

// addListed says which connections the firewall should capture, and so lets the others fail.
func (w *confined) addListed(spec *child.Spec) {
	add := func(p netip.Prefix, first, last uint16) {
		spec.Listed = append(spec.Listed, firewall.Span{Prefix: p, First: first, Last: last, Allowed: true})
	}
	add(netip.PrefixFrom(nowhere.Addr(), 32), nowhere.Port(), nowhere.Port())
	rules := w.run.list.Addresses()
	if w.listsAddresses = !w.run.cmd.Policy.Audit && w.run.cmd.Ask == nil && len(rules) <= maxListed; !w.listsAddresses {
		return
	}
	add(w.proxy.Diverted().SyntheticRange(), 1, math.MaxUint16)
	ports := []uint16{53}
	for _, outer := range w.proxy.UpstreamAddrs() {
		ports = append(ports, outer.Port()) // its addresses are not known yet
	}
	for _, port := range ports {
		add(netip.PrefixFrom(netip.IPv4Unspecified(), 0), port, port)
		add(netip.PrefixFrom(netip.IPv6Unspecified(), 0), port, port)
	}
	// An IPv4 rule also covers the address in this form.
	add(netip.MustParsePrefix("64:ff9b::/96"), 1, math.MaxUint16)
	for _, s := range rules {
		spec.Listed = append(spec.Listed, kernelSpan(s))
	}
}

func kernelSpan(s allowlist.Span) firewall.Span {
	return firewall.Span{Prefix: s.Prefix, First: s.First, Last: s.Last, Allowed: s.Allowed}
}

// addBridges lists the loopback ports that lead to the proxy: those that rules
// name, and the outer proxy's, for clients that are set up for it.
func (w *confined) addBridges(spec *child.Spec) error {
	spec.Bridges, w.wide = bridgesOf(w.run.list)
	for _, s := range w.wide {
		if spec.Wall == child.Uncaptured {
			return errors.New("the rule " + s.Rule.String() + " is too wide to bridge without capture; list the ports")
		}
		spec.Wide = append(spec.Wide, kernelSpan(s))
	}
	for _, outer := range w.proxy.UpstreamAddrs() {
		if outer.Loopback() {
			for _, addr := range []netip.Addr{cmp.Or(outer.Addr(), loopbacks[0]), cmp.Or(outer.Addr(), netip.IPv6Loopback())} {
				spec.Bridges = append(spec.Bridges, netip.AddrPortFrom(addr, outer.Port()))
			}
		}
	}
	slices.SortFunc(spec.Bridges, netip.AddrPort.Compare)
	spec.Bridges = slices.Compact(spec.Bridges)
	w.bridges = slices.Clone(spec.Bridges)
	return nil
}

// bridgesOf returns the loopback ports that get a listener each, and the rules too wide for that.
func bridgesOf(list *allowlist.List) (bridges []netip.AddrPort, wide []allowlist.Span) {
	for _, s := range list.Loopback() {
		if !s.Prefix.IsSingleIP() || s.Last-s.First >= maxBridgedPorts {
			wide = append(wide, s)
			continue
		}
		for port := int(s.First); port <= int(s.Last); port++ {
			bridges = append(bridges, netip.AddrPortFrom(s.Prefix.Addr(), uint16(port)))
		}
	}
	return bridges, wide
}

// addCanaries opens what the wall must keep the command from. A loopback canary
// shows that the namespace is another. Behind slirp4netns that is not enough,
// since the link reaches the host's other addresses unless the rules hold.
func addCanaries(spec *child.Spec, list *allowlist.List) error {
	c := spec.Canaries
	if err := c.AddTCP(loopbacks[0]); err != nil && !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return err // with lo down, the host has no loopback to guard
	}
	if spec.Wall != child.Uncaptured {
		spec.Outside = nowhere
	}
	allowed := func(to netip.AddrPort) bool {
		d, _ := allowlist.ParseDest(to.String())
		return list.DecideDatagram(d).Allowed
	}
	if spec.Wall == child.Supervised {
		if err := c.AddUDP(loopbacks[0], allowed); !errors.Is(err, os.ErrPermission) {
			return err
		}
		return nil // an outer sandbox refuses datagrams to everyone
	}
	if spec.Wall != child.Slirp {
		return nil
	}
	c.Device = netns.Tap
	if err := c.AddUDP(loopbacks[0], allowed); err != nil && !errors.Is(err, syscall.EADDRNOTAVAIL) {
		return err
	}
	for _, ipv4 := range []bool{true, false} {
		for _, addr := range hostaddr.Own() {
			// An address that is still tentative cannot be bound: try the next.
			if addr.Is4() == ipv4 && addr.IsGlobalUnicast() && !netns.IsOwn(addr) && c.AddTCP(addr) == nil {
				if err := c.AddUDP(addr, allowed); err != nil {
					return err
				}
				break
			}
		}
	}
	return nil
}
