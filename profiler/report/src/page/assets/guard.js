// Tells the reader if the file is cut short. This script comes first in the page, so that it runs
// even if the rest is missing.

document.addEventListener("DOMContentLoaded", () => {
  if (!document.getElementById("end")) {
    document.body.textContent =
      "This file is cut short. Copy it again, or have jprof write it again.";
  }
});
