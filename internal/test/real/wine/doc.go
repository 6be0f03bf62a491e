// Package wine tests the Windows build of postern under Wine.
package wine
