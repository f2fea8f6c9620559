// Package franzgo pins the release of franz-go whose own tests the suite runs.
package franzgo

import _ "github.com/twmb/franz-go/pkg/kgo"
