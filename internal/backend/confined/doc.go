// Package confined is what the walls with an init process share: the file rules,
// the host's sockets, the terminal, and the command's start and end. A back end
// embeds a Base, and adds how the network is closed.
package confined
