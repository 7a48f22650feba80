package wire

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASubmissionIsWrittenAsItIsRead(t *testing.T) {
	for _, record := range []string{
		`{}`,
		`{"ref":"a","after":["b","c"],"afterFailure":true}`,
		`{"queue":"q","labels":{"a":"b"},"payload":{"n":[1]},"group":"\"","priority":-1,"delay":"1m30s","startBy":"2030-01-02T12:00:00Z","needsApproval":true}`,
	} {
		var submission Submission
		require.NoError(t, json.Unmarshal([]byte(record), &submission))
		written, err := json.Marshal(submission)
		require.NoError(t, err)
		require.Equal(t, record, string(written))
	}
}
