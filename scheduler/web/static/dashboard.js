// The entry point. Each module attaches its own listeners.

import "./actions.js";
import "./edit-job.js";
import "./forms.js";
import "./keyboard.js";
import "./new-job.js";
import "./samples.js";
