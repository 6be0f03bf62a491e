package config

import "github.com/spf13/pflag"

const configFlag = "config"

// AddFlags defines on fs the flags of the commands in scope. Load checks their
// values, as it does those of the other layers.
func AddFlags(fs *pflag.FlagSet, scope Scope) {
	for _, s := range settings() {
		switch {
		case s.scope&scope == 0:
		case s.shape == toggle:
			fs.Bool(s.flag(), s.fallback == "true", s.help)
		case !s.shape.repeats():
			fs.String(s.flag(), s.fallback, s.help)
		default:
			fs.StringArray(s.flag(), items(s.fallback), s.help)
		}
	}
	fs.StringArray(configFlag, nil, "read settings from the YAML or JSON `FILE`")
}

func flagLayer(fs *pflag.FlagSet, base source) layer {
	flags := layer{}
	for _, s := range settings() {
		for _, text := range flagTexts(fs, s.flag()) {
			flags[s.key] = append(flags[s.key], value{text: text, source: base.other("--" + s.flag())})
		}
	}
	return flags
}

// flagTexts returns what the command line gave for a flag, if anything.
func flagTexts(fs *pflag.FlagSet, name string) []string {
	if !fs.Changed(name) {
		return nil
	}
	given := fs.Lookup(name).Value
	if repeated, ok := given.(pflag.SliceValue); ok {
		// GetStringArray goes through CSV, which loses an empty argument.
		return repeated.GetSlice()
	}
	return []string{given.String()}
}
